"""The app controller: starts nodes until each template has its count, replacing any that end."""

import copy
from collections.abc import Callable, Iterator, Mapping

from watchbill._event_kinds import EventKind
from watchbill.v1.event_pb2 import Event
from watchbill_server.controllers.apps import rollout, trial
from watchbill_server.errors import ServiceError
from watchbill_server.model import app_accounting, app_versions, crash_loops, node_state, requests
from watchbill_server.model.nodes import write_node
from watchbill_server.model.tags import random_id
from watchbill_server.model.template_groups import (
    SUPERVISOR,
    TemplateGroup,
    groups_of,
    is_ready,
    needs_supervisor,
)
from watchbill_server.records.records_pb2 import AppProgress, AppRecord, Keeping, NodeRecord
from watchbill_server.scheduling import new_requests
from watchbill_server.store.control_loop import Pass, Watch, own_key
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn


def watches(state: State) -> list[Watch]:
    """Returns the watches. Keys are apps' names."""
    return [
        Watch(state.apps, own_key),
        Watch(state.app_progress, own_key),
        Watch(state.nodes, lambda row: [row.value.node.app] if row.value.node.kept else ()),
    ]


def all_keys(state: State) -> set[str]:
    return {*state.apps.rows, *state.app_histories.rows, *state.managed_nodes_by_app.groups}


def reconcile(state: State, default_queue: str, current: Pass) -> Iterator[Txn]:
    for app in current.keys:
        yield from step(state, app, default_queue, lambda: random_id(9), current)


def step(
    state: State, name: str, default_queue: str, new_seed: Callable[[], str], current: Pass
) -> list[Txn]:
    """Returns an app's next changes: count ended nodes, else judge its version, else stop surplus
    nodes, else start some."""
    now, watched = current.now, trial.time_watched(state, name, current)
    if (change := app_versions.catch_up(state, name, now)).writes:
        return [change]
    if (change := app_accounting.apply_releases(state, name)).writes:
        return [change]
    app = state.apps.get(name) or AppRecord()
    progress = copy.copy(state.app_progress.get(name) or AppProgress())
    groups = groups_of(state, name, app, progress, now)
    app_versions.add_previous(state, name, groups, progress)
    for group in groups.values():
        if group.previous:
            group.watched_since = now - current.elapsed(name, "update", group.version)
    if (change := app_accounting.apply_failures(state, name, groups, progress, now)).writes:
        progress.settled = False
    elif not (change := trial.judge(state, name, groups, progress, watched, now)).writes:
        if releases := list(_releases(state, name, groups, now)):
            return releases
        recoveries = list(_credit_living(name, groups, now))
        change = _start_some(state, name, groups, progress, default_queue, new_seed, now)
        for group in groups.values():
            if group.count:
                progress.templates[group.name].CopyFrom(group.history)
            if group.previous:
                progress.previous[group.name].CopyFrom(group.previous.history)
        change.report(*recoveries, *_conclude(name, groups, progress))
    if name in state.apps.rows and progress != state.app_progress.get(name):
        change.put(state.app_progress, name, progress)
    return [change.expect(state.apps, name).expect(state.app_progress, name)]


def _credit_living(name: str, groups: Mapping[str, TemplateGroup], now: float) -> Iterator[Event]:
    """Updates each group's history, and yields an event for each that has recovered."""
    for group in groups.values():
        had_failed = group.history.given_up
        for one in filter(None, (group, group.previous)):
            one.history = copy.copy(crash_loops.after_living(one, now))
        if had_failed and not group.history.given_up:
            message = f"The {group.title} works again."
            yield Event(
                kind=EventKind.TEMPLATE_RECOVERED, app=name, template=group.name, message=message
            )


def waits_for_supervisor(groups: Mapping[str, TemplateGroup], group: TemplateGroup) -> bool:
    """Whether the group's new nodes must wait for a supervisor that is ready and staying."""
    leader = groups.get(SUPERVISOR)
    if not leader or leader is group or not leader.count:
        return False
    successors = sum(map(is_ready, leader.current))
    is_handing_over = (
        leader.expiring and successors < leader.count and needs_supervisor(group.template)
    )
    return not leader.history.given_up if leader.outdated or is_handing_over else not leader.ready


def _may_replace(groups: Mapping[str, TemplateGroup], group: TemplateGroup) -> bool:
    """Whether its outdated nodes have their turn. Workers have it after the supervisor."""
    leader = groups.get(SUPERVISOR)
    is_behind = leader and leader is not group and leader.outdated
    return not (is_behind or waits_for_supervisor(groups, group))


def _releases(
    state: State, name: str, groups: Mapping[str, TemplateGroup], now: float
) -> Iterator[Txn]:
    due = [
        one
        for group in groups.values()
        for one in rollout.to_release(group, now, may_replace=_may_replace(groups, group))
    ]
    for record, cause in due or rollout.in_the_way(state, list(groups.values()), now):
        stopped = copy.copy(node_state.stop(record, cause, now))
        stopped.ClearField("keeping")
        yield write_node(state, stopped).expect(state.apps, name)


def _start_some(
    state: State,
    name: str,
    groups: Mapping[str, TemplateGroup],
    progress: AppProgress,
    default_queue: str,
    new_seed: Callable[[], str],
    now: float,
) -> Txn:
    """Requests the missing nodes of at most one group, which fits one transaction."""
    for group, wanted, keeping in _wanted(state, name, groups, now):
        count = min(crash_loops.allowance(group, wanted, now), requests.NODES_A_TRANSACTION)
        group.history.refusal = ""
        if not count:
            continue
        try:
            started = _request(state, name, group, count, keeping, default_queue, new_seed(), now)
        except ServiceError as refusal:
            group.history.refusal = f"No node of the {group.title} can be started. {refusal}"
            continue
        group.history.address = ""
        group.history.missing = max(0, group.history.missing - count)
        change = Txn()
        if progress.up == AppProgress.UP_ACCEPTED:
            progress.up = AppProgress.UP_BOOTING
            change.report(Event(kind=EventKind.BOOTING_STARTED, app=name))
        return change.include(started)
    return Txn()


def _wanted(
    state: State, name: str, groups: Mapping[str, TemplateGroup], now: float
) -> Iterator[tuple[TemplateGroup, int, Keeping]]:
    """Yields each form of a template, with how many nodes it lacks and may start."""
    leader, versions = groups.get(SUPERVISOR), app_versions.versions_of(state, name)
    for group in groups.values():
        may_replace = _may_replace(groups, group)
        if previous := group.previous:
            lost = rollout.outdated_to_replace(group, previous, now, may_replace=may_replace)
            previous.history.missing = lost
            is_served = _serves_previous(leader, previous)
            yield previous, lost * is_served, Keeping(is_successor=True)
        wanted = rollout.nodes_to_start(
            group,
            may_replace=may_replace,
            is_reverting=bool(versions) and versions[-1].is_revert,
            stopping=_stopping(state, name, group) if group.policy.stop_first else 0,
        )
        keeping = Keeping(is_successor=bool(group.expiries))
        yield group, 0 if waits_for_supervisor(groups, group) else wanted, keeping


def _serves_previous(leader: TemplateGroup | None, previous: TemplateGroup) -> bool:
    """Whether a node of the previous version would find a supervisor that suits it."""
    if not leader or not leader.count or previous.name == SUPERVISOR:
        return True
    if leader.previous and needs_supervisor(previous.template):
        return bool(leader.previous.ready) and not leader.ready
    return bool(leader.ready) or any(map(is_ready, leader.outdated))


def _stopping(state: State, name: str, group: TemplateGroup) -> int:
    nodes = (row.value.node for row in state.live_nodes_by_app[name].values())
    return sum(
        n.kept and n.template == group.name and n.state == node_state.STOPPING for n in nodes
    )


def _request(
    state: State,
    name: str,
    group: TemplateGroup,
    count: int,
    keeping: Keeping,
    default_queue: str,
    seed: str,
    now: float,
) -> Txn:
    request = new_requests.resolve_queue(state, group.template, default_queue)
    request.count, request.fingerprint = count, "kept"
    node = request.prototype
    node.id, node.request_id, node.app = f"n-{seed}", f"kept-{seed}", name
    node.role, node.template, node.kept = group.role, group.name, True
    keeping.app_id, keeping.version = state.apps[name].id, group.version
    keeping.round = group.history.round
    extras = NodeRecord(keeping=keeping, given_address=group.history.address if count == 1 else "")
    return new_requests.create(state, request, extras, now)


def _conclude(
    name: str, groups: Mapping[str, TemplateGroup], progress: AppProgress
) -> Iterator[Event]:
    progress.settled = all(group.is_settled for group in groups.values())
    failed = failed_group(groups)
    if progress.up and (progress.settled or failed):
        progress.up = AppProgress.UP_OVER
        if failed:
            message = crash_loops.explain_with_log(failed)
            yield crash_loops.failure_event(failed.history.failure, EventKind.UP_FAILED, message)
        else:
            yield Event(kind=EventKind.BOOTING_COMPLETED, app=name)


def failed_group(groups: Mapping[str, TemplateGroup]) -> TemplateGroup | None:
    return next(
        (one for one in groups.values() if one.history.given_up and not one.is_settled), None
    )
