"""Updates an app's counts and failure history when its managed nodes are released or end."""

import bisect
import copy
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping

from watchbill._event_kinds import EventKind
from watchbill.v1.event_pb2 import Event
from watchbill_server.model import crash_loops, node_state, template_groups
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import AppProgress, NodeRecord
from watchbill_server.store.state import State, has_ended
from watchbill_server.store.tables import Txn

_NODES_A_TRANSACTION = 50


def apply_releases(state: State, name: str) -> Txn:
    """Lowers a template's count for each of its nodes that was released, so none is replaced."""
    released, change = _detach(
        state, name, lambda record: record.node.reason in node_state.RELEASES
    )
    if not released or name not in state.apps.rows:
        return change
    app, lowered = copy.copy(state.apps[name]), {}
    templates = template_groups.templates_of(app)
    created = _creation_times(state, name)
    for record in released:
        template = templates.get(record.node.template)
        if record.node.reason == NodeReason.ORPHANED and app.supervisor.count:
            continue  # Its successor waits until the app's own supervisor is back.
        if record.keeping.app_id == app.id and template and template.count:
            others = created[record.node.template]
            younger = len(others) - bisect.bisect(others, record.node.created_at.ToMilliseconds())
            if younger >= template.count:
                continue  # It has a successor already, which must not go with it.
            template.count -= 1
            lowered[record.node.template] = scaled(name, record.node.template, template.count)
            lowered[record.node.template].reason = record.node.reason
    return change.put(state.apps, name, app).report(*lowered.values()) if lowered else change


def apply_failures(
    state: State,
    name: str,
    current: Mapping[str, template_groups.TemplateGroup],
    progress: AppProgress,
    now: float,
) -> Txn:
    """Counts ended nodes into `progress`, which the caller must store in the same transaction."""
    ended, change = _detach(state, name, lambda record: has_ended(record.node))
    for record in sorted(ended, key=lambda record: record.node.state_since.ToMilliseconds()):
        group = current.get(record.node.template)
        if not group or not group.count:
            continue
        if group.runs(record):
            had_given_up = group.history.given_up
            _count_end(group, record, now)
            progress.templates[group.name].CopyFrom(group.history)
            if group.history.given_up and not had_given_up:
                message, node = crash_loops.explain_with_log(group), group.history.failure
                change.report(crash_loops.failure_event(node, EventKind.TEMPLATE_FAILED, message))
        elif previous := group.previous:
            if previous.runs(record):
                _count_end(previous, record, now)
            progress.previous[group.name].CopyFrom(previous.history)
            progress.previous[group.name].missing += 1
            previous.history = progress.previous[group.name]
    return change


def _count_end(group: template_groups.TemplateGroup, record: NodeRecord, now: float) -> None:
    group.history = crash_loops.after_end(group.history, record, now, group.policy.min_healthy)
    if group.name == template_groups.SUPERVISOR:
        group.history.address = record.given_address


def scaled(app: str, template: str, count: int) -> Event:
    message = f"The count is now {count}."
    return Event(kind=EventKind.APP_SCALED, app=app, template=template, message=message)


def _creation_times(state: State, name: str) -> defaultdict[str, list[int]]:
    """Returns the sorted creation times of each template's active nodes."""
    created = defaultdict(list)
    for row in state.managed_nodes_by_app[name].values():
        if not node_state.is_leaving(row.value):
            created[row.value.node.template].append(row.value.node.created_at.ToMilliseconds())
    for moments in created.values():
        moments.sort()
    return created


def _detach(
    state: State, name: str, is_chosen: Callable[[NodeRecord], bool]
) -> tuple[list[NodeRecord], Txn]:
    """Returns the chosen nodes, and a Txn that detaches them so that each is counted once."""
    kept = (row.value for row in state.managed_nodes_by_app[name].values())
    chosen = list(itertools.islice(filter(is_chosen, kept), _NODES_A_TRANSACTION))
    change = Txn().expect(state.apps, name)
    for record in map(copy.copy, chosen):
        record.ClearField("keeping")
        change.include(write_node(state, record))
    return chosen, change
