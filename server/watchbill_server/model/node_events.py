"""Derives the events to publish from a change of a node's record."""

from collections.abc import Callable, Iterator
from typing import Any

from watchbill._event_kinds import EventKind
from watchbill.v1.app_pb2 import Template
from watchbill.v1.event_pb2 import Event
from watchbill.v1.member_pb2 import ROLE_SUPERVISOR
from watchbill.v1.node_pb2 import Node
from watchbill_server.model import node_state
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import NodeRecord

_KINDS = {
    node_state.PENDING: EventKind.NODE_PENDING,
    node_state.SUBMITTED: EventKind.NODE_SUBMITTED,
    node_state.STARTING: EventKind.NODE_STARTING,
    node_state.READY: EventKind.NODE_READY,
    node_state.STOPPING: EventKind.NODE_STOPPING,
    node_state.FINISHED: EventKind.NODE_FINISHED,
    node_state.FAILED: EventKind.NODE_FAILED,
}
_CONDITIONS: dict[str, EventKind] = {
    NodeReason.UNHEALTHY: EventKind.NODE_UNHEALTHY,
    NodeReason.DRAINING: EventKind.NODE_DRAINING,
}


def for_transition(
    before: NodeRecord | None, after: NodeRecord, template: Callable[[], Template]
) -> Iterator[Event]:
    before, node = before or NodeRecord(), after.node
    became_ready = after.was_ready and not before.was_ready
    is_supervisor = node.role == ROLE_SUPERVISOR
    if is_supervisor:
        yield from _start_of_supervisor(before, after, template)
    # One report can say both that a command was ready and that it has ended.
    if became_ready and node.state != node_state.READY:
        yield for_node(node, EventKind.NODE_READY)
    if is_supervisor and became_ready:
        yield for_node(node, EventKind.START_RUNTIME_COMPLETED)
    if (before.node.state, before.node.incarnation) != (node.state, node.incarnation):
        exit_code = node.exit_code if node.HasField("exit_code") else None
        yield for_node(
            node, _KINDS[node.state], reason=node.reason, message=node.message, exit_code=exit_code
        )
    if node.state == node_state.READY and node.reason != before.node.reason:
        if kind := _CONDITIONS.get(node.reason):
            yield for_node(node, kind, reason=node.reason, message=node.message)
        elif before.node.reason in _CONDITIONS:
            yield for_node(node, EventKind.NODE_HEALTHY)


def for_node(node: Node, kind: EventKind, **fields: Any) -> Event:
    return Event(
        kind=kind,
        app=node.app,
        node_id=node.id,
        incarnation=node.incarnation,
        node_set=node.node_set,
        template=node.template,
        address=node.address,
        **fields,
    )


def _start_of_supervisor(
    before: NodeRecord, after: NodeRecord, template: Callable[[], Template]
) -> Iterator[Event]:
    node = after.node
    if node.state == node_state.PENDING and node.incarnation != before.node.incarnation:
        yield for_node(node, EventKind.ACQUIRING_SUPERVISOR)
    if after.started_at and not before.started_at:
        yield for_node(node, EventKind.SUPERVISOR_ACQUIRED)
    if after.runner_id and not before.runner_id:
        yield for_node(node, EventKind.CONTROL_ACQUIRED)
    if after.steps > before.steps:
        for events in list(_steps(node, template()))[before.steps : after.steps]:
            yield from events


def _steps(node: Node, template: Template) -> Iterator[list[Event]]:
    for kind, lines in (
        (EventKind.RUN_INITIALIZATION_CMD, template.init),
        (EventKind.RUN_SETUP_CMD, template.setup),
    ):
        for number, line in enumerate(lines):
            yield [*([] if number else [for_node(node, kind)]), for_node(node, kind, line=line)]
    yield [for_node(node, EventKind.START_RUNTIME)]
