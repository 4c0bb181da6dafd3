"""Scales and deletes an app's record, and plans a change. The app controller then acts on it."""

import copy
import math
import time
from collections import defaultdict
from collections.abc import Iterator

from watchbill._event_kinds import EventKind
from watchbill._shared.values import suggest
from watchbill.v1 import app_pb2 as pb
from watchbill.v1.event_pb2 import Event
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import (
    app_accounting,
    app_versions,
    crash_loops,
    leadership,
    node_state,
    queues,
    requests,
    supervisors,
    template_groups,
)
from watchbill_server.operations import app_rollouts, waits
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import (
    Amounts,
    AppProgress,
    AppRecord,
    Cause,
    NodeRecord,
    TrackRecord,
)
from watchbill_server.scheduling import new_requests
from watchbill_server.store.state import State, request_key_of
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn


def scaled(state: State, name: str, template: str, count: int) -> tuple[AppRecord, str]:
    """Returns the app with that count, and the name of the template that was meant."""
    app = copy.copy(state.apps.get(name) or AppRecord())
    key = template or (next(iter(app.workers)) if len(app.workers) == 1 else "default")
    if key not in app.workers:
        hint = suggest(key, app.workers) if app.workers else "store one with `watchbill up`."
        raise ServiceError(
            Reason.NO_TEMPLATE, f"The app {name!r} has no worker template {key!r}; {hint}"
        )
    app.workers[key].count = count
    return app, key


def scale(state: State, name: str, template: str, count: int, revision: int | None) -> Txn:
    app, key = scaled(state, name, template, count)
    progress = copy.copy(state.app_progress[name])
    if key in progress.templates and progress.templates[key].given_up:
        progress.templates[key].CopyFrom(crash_loops.reset(progress.templates[key]))
    progress.counts_given[:] = [one for one in progress.counts_given if one != key]
    progress.failed_version = 0
    change = Txn()
    # A repeated call finds its own work done, and the revision moved by it.
    if app == state.apps[name] and progress == state.app_progress[name]:
        return change
    app_rollouts.require_revision(state, name, revision)
    progress.settled = False
    change.put(state.apps, name, app).put(state.app_progress, name, progress)
    return change.report(app_accounting.scaled(name, key, count))


def delete(state: State, name: str, revision: int | None) -> Txn | None:
    if name not in state.apps.rows:
        return None
    app_rollouts.require_revision(state, name, revision)
    change = (
        app_versions.forget(state, name).delete(state.apps, name).delete(state.app_progress, name)
    )
    if state.app_progress[name].up:
        message = "The app was taken down before it was up."
        change.report(
            Event(kind=EventKind.UP_FAILED, app=name, reason=NodeReason.RELEASED, message=message)
        )
    return change.report(Event(kind=EventKind.APP_DELETED, app=name))


def check_totals(state: State, app: AppRecord, default_queue: str) -> None:
    """Raises if the app's counts could never all run at once within their queues' totals."""
    used: dict[str, Amounts] = defaultdict(Amounts)
    for template in template_groups.templates_of(app).values():
        if template.count:
            node = new_requests.resolve_queue(state, template, default_queue).prototype
            used[node.queue] = queues.add(
                [used[node.queue], queues.amounts_of(node, template.count)]
            )
    for name, amounts in used.items():
        _, queue = queues.settings_of(state, name)
        if limit := queue and queues.over_total(amounts, queue):
            raise ServiceError(
                Reason.EXCEEDS_QUEUE,
                f"count: the app's {amounts.nodes} nodes in the queue {name} could never all run, "
                f"since it has {limit}. Ask for fewer, or raise that.",
            )


def plans(state: State, name: str, app: AppRecord, now: float) -> Iterator[pb.TemplatePlan]:
    """Yields what applying the app would do to each template's nodes."""
    stored = template_groups.templates_of(state.apps.get(name) or AppRecord())
    planned = template_groups.groups_of(state, name, app, AppProgress(), now)
    for key in sorted({*planned, *stored}):
        group = planned.get(key) or template_groups.TemplateGroup(
            key, pb.Template(), "", TrackRecord()
        )
        lost = sum(_loses_its_supervisor(state, app, one) for one in group.current)
        keep = min(len(group.current) - lost, group.count)
        replace = min(len(group.outdated) + lost, group.count - keep)
        surplus = len(group.current) + len(group.outdated) - keep - replace
        yield pb.TemplatePlan(
            role=group.role,
            template=key,
            changed_fields=app_versions.changed_fields(
                stored.get(key) or pb.Template(), group.template
            ),
            keep_count=keep,
            replace_count=replace,
            start_count=group.count - keep - replace,
            release_count=surplus + max(0, len(group.expiring) - group.count),
        )


def _loses_its_supervisor(state: State, app: AppRecord, record: NodeRecord) -> bool:
    """Whether it holds the address of a supervisor that is gone, and will come back at another."""
    name, given = record.node.app, record.keeping.supervisor
    if not (given and app.supervisor.count) or given in supervisors.present_addresses(state, name):
        return False
    track = state.app_progress[name].templates.get(template_groups.SUPERVISOR)
    return not track or track.address != given


async def take_down(store: Store, app: str, revision: int | None = None) -> int:
    """Deletes an app and releases its nodes. Returns how many, once their jobs are gone too."""
    state = store.state
    cause = Cause(reason=NodeReason.RELEASED, message="Its app was taken down.")
    ids = {
        row.id
        for row in state.live_nodes_by_app[app].values()
        if not node_state.is_leaving(row.value)
    }
    await store.transact(lambda: delete(state, app, revision))
    live = [row.value.node for row in state.live_nodes_by_app[app].values()]
    released = ids | {node.id for node in live if node.state != node_state.STOPPING}
    keys = {request_key_of(node) for node in live} | set(state.unexpanded_requests[app])

    def releases() -> Iterator[Txn]:
        for key in keys:
            yield from requests.end_request(state, key, cause, time.time())

    await store.transact_all(releases)
    ids = {node.id for node in live}
    jobs = {
        row.id
        for row in state.jobs_by_app[app].values()
        if ids & {*row.value.node_ids} and not leadership.is_leaderless(state, row.value.cluster)
    }
    await waits.until_ended(state, sorted(ids), math.inf)
    # All that is left of these jobs is their records, which wait for the scheduler's word.
    await state.notifier.until(
        lambda: jobs.isdisjoint(state.jobs_by_app[app]),
        state.jobs_by_app.topic(app),
        timeout=waits.STOP_TIMEOUT,
    )
    return len(released)
