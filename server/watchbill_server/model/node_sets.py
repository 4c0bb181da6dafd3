"""A node set is a request whose nodes share one job. Nothing here does I/O."""

import copy
from collections.abc import Sequence

from watchbill._event_kinds import EventKind
from watchbill.v1 import node_set_pb2 as pb
from watchbill.v1.event_pb2 import Event
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import node_state
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord, RequestRecord
from watchbill_server.store.state import State, has_ended
from watchbill_server.store.tables import Row, Txn


def ranks_per_job(request: RequestRecord) -> int:
    return request.count if request.prototype.node_set else 1


def find_set(state: State, app: str, set_id: str) -> Row[RequestRecord]:
    for row in state.requests_by_set[set_id].values():
        if app in ("", row.value.prototype.app):
            return row
    where = f" in the app {app!r}" if app else ""
    raise ServiceError(
        Reason.NODE_SET_NOT_FOUND,
        f"There is no node set {set_id!r}{where}. `watchbill ls --all` shows those kept.",
    )


def is_complete(nodes: Sequence[NodeRecord]) -> bool:
    return all(has_ended(record.node) for record in nodes)


def is_ready(nodes: Sequence[NodeRecord]) -> bool:
    return all(map(node_state.is_ready_or_succeeded, nodes))


def root_cause_rank(nodes: Sequence[NodeRecord]) -> NodeRecord | None:
    """The rank that keeps the set from being whole, if any does."""

    def is_broken(record: NodeRecord) -> bool:
        node = record.node
        if node.state == node_state.STOPPING:
            # Until the job has gone, it is not known why a runner was told to end.
            return node.reason not in (*node_state.RELEASES, NodeReason.JOB_ENDED)
        return node.state == node_state.FAILED

    def innocence(record: NodeRecord) -> tuple[bool, bool, int]:
        node = record.node
        bystander = node.message.startswith(node_state.TERMINATED)
        return node.reason == NodeReason.SET_FAILED, bystander, node.state_since.ToMilliseconds()

    return min(filter(is_broken, nodes), key=innocence, default=None)


def failure(nodes: Sequence[NodeRecord]) -> Cause | None:
    """The cause for which the other ranks must go."""
    if not (record := root_cause_rank(nodes)):
        return None
    return Cause(
        reason=NodeReason.SET_FAILED, message=f"Its set was freed. {_about(record).message}"
    )


def report_state(state: State, key: str) -> Txn:
    """Ranks change on many replicas at once, so the set's event follows theirs, a step a time."""
    request = state.requests[key]
    nodes = [row.value for row in state.nodes_by_request[key].values()]
    if request.reported_state == pb.NODE_SET_STATE_PENDING and _is_placed(request, nodes):
        reached, kind, cause = pb.NODE_SET_STATE_COMMITTED, EventKind.NODE_SET_COMMITTED, Cause()
    elif request.expanded == request.count and is_complete(nodes):
        shown = to_public(request, sorted(nodes, key=lambda record: record.index))
        reached, kind = pb.NODE_SET_STATE_COMPLETE, EventKind.NODE_SET_COMPLETE
        cause = Cause(reason=shown.reason, message=shown.message)
    else:
        return Txn()
    reported, node = copy.copy(request), request.prototype
    reported.reported_state = reached
    event = Event(
        kind=kind, app=node.app, node_set=node.node_set, reason=cause.reason, message=cause.message
    )
    return Txn().put(state.requests, key, reported).report(event)


def to_public(request: RequestRecord, nodes: Sequence[NodeRecord]) -> pb.NodeSet:
    """Without its annotations, or its nodes, which `nodes` gives by rank."""
    prototype = request.prototype
    placed = _is_placed(request, nodes)
    state = pb.NODE_SET_STATE_COMMITTED if placed else pb.NODE_SET_STATE_PENDING
    unready = (record for record in nodes if not node_state.is_ready_or_succeeded(record))
    telling = root_cause_rank(nodes) or next(unready, None)
    if not telling and nodes and is_complete(nodes):
        telling = nodes[0]
    cause = _about(telling) if telling else Cause()
    return pb.NodeSet(
        id=prototype.node_set,
        app=prototype.app,
        state=pb.NODE_SET_STATE_COMPLETE if is_complete(nodes) else state,
        size=request.count,
        per_host=request.per_host,
        queue=prototype.queue,
        job_id=nodes[0].node.job_id if nodes else "",
        hosts=dict.fromkeys(record.node.host for record in nodes) if placed else (),
        reason=cause.reason,
        message=cause.message,
        scheduler_reason=cause.scheduler_reason,
        request_id=prototype.request_id,
        created_at=prototype.created_at,
        template=request.template,
    )


def _is_placed(request: RequestRecord, nodes: Sequence[NodeRecord]) -> bool:
    return request.expanded == request.count and all(record.node.host for record in nodes)


def _about(record: NodeRecord) -> Cause:
    node = node_state.to_public(record)
    cause = node_state.cause_of(node)
    of_its_own = node.state == node_state.STARTING or (
        node.state in (node_state.STOPPING, node_state.FAILED)
        and node.reason != NodeReason.SET_FAILED
    )
    if of_its_own:
        cause.message = f"Rank {node.rank} ({node.id}): {node.message}"
    return cause
