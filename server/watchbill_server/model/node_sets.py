"""The rules of node sets: their state, start barrier, restarts and annotations.

A set is a request whose nodes, its ranks, share one job. A restart is decided by the write to rank
0. Any replica then brings the other ranks into it, so it may take many transactions and outlives
its caller. Rank 0 starts again once every runner has reported that its old command has ended.
"""

import copy
import hashlib
from collections.abc import Iterator, Mapping, Sequence

from watchbill._event_kinds import EventKind
from watchbill.runner.v1.runner_pb2 import PHASE_ENDED, Report
from watchbill.v1 import node_set_pb2 as pb
from watchbill.v1.event_pb2 import Event
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import node_state
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Annotation, Cause, NodeRecord, RequestRecord
from watchbill_server.store.state import State, has_ended
from watchbill_server.store.tables import Row, Txn

_RUNNING = (node_state.STARTING, node_state.READY)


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
    """Returns the rank whose failure came first and was its own, if any rank has failed."""

    def is_broken(record: NodeRecord) -> bool:
        node = record.node
        if node.state == node_state.STOPPING:
            # Until the job has gone, it is not known why a runner was told to end.
            return node.reason not in (*node_state.RELEASES, NodeReason.JOB_ENDED)
        return node.state == node_state.FAILED

    def blame_order(record: NodeRecord) -> tuple[bool, bool, int]:
        node = record.node
        was_terminated = node.message.startswith(node_state.TERMINATED)
        return (
            node.reason == NodeReason.SET_FAILED,
            was_terminated,
            int(record.failed_at * 1000) or node.state_since.ToMilliseconds(),
        )

    return min(filter(is_broken, nodes), key=blame_order, default=None)


def failure(request: RequestRecord, nodes: Sequence[NodeRecord]) -> Cause | None:
    """Returns the cause for stopping the other ranks, if a rank has failed."""
    if not (record := root_cause_rank(nodes)):
        return None
    if request.template.warn and record.node.reason == NodeReason.WALLTIME:
        return None  # The others have been warned too, and may still be saving their work.
    return Cause(
        reason=NodeReason.SET_FAILED, message=f"Its set was freed. {_about(record).message}"
    )


def report_state(state: State, key: str) -> Txn:
    """Publishes the set's next event, if it is due. That follows the events of its ranks."""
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
    """Builds the set as users see it, from its ranks in order. Adds no annotations or nodes."""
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


def rank_zero(state: State, record: NodeRecord) -> NodeRecord | None:
    """Returns rank 0 of the job that the node is in."""
    return state.nodes.get(state.jobs[record.job].node_ids[0])


def ranks_on_host(state: State, record: NodeRecord) -> list[int]:
    """Returns the ranks that share the node's job and host, in order. Its own is one of them."""
    peers = (state.nodes.get(one) for one in state.jobs[record.job].node_ids)
    node = record.node
    return sorted(
        {node.rank, *(one.node.rank for one in peers if one and one.node.host == node.host)}
    )


def start_barrier_passed(state: State, record: NodeRecord) -> bool:
    """Whether a rank may start: rank 0 once every rank can, the others once rank 0 runs."""
    if record.node.rank == 0:
        ranks = map(state.nodes.get, state.jobs[record.job].node_ids)
        return all(rank and _is_ready_for(rank, record.set_restarts) for rank in ranks)
    leader = rank_zero(state, record)
    return bool(
        leader
        and leader.node.pid
        and (leader.node.state == node_state.STARTING or node_state.is_ready_or_succeeded(leader))
    )


def join_restart(state: State, record: NodeRecord, set_restarts: int, now: float) -> Txn:
    """Begins the rank's incarnation for that restart, unless it has begun or the rank is ending."""
    if record.set_restarts >= set_restarts or record.node.state not in _RUNNING:
        return Txn()
    fresh = node_state.restart(record, now, in_place=True)
    fresh.set_restarts, fresh.set_incarnation = set_restarts, fresh.node.incarnation
    fresh.predecessor_runs = True
    return write_node(state, fresh)


def advance_restart(state: State, record: NodeRecord, report: Report, now: float) -> Txn:
    """Returns the rank's next step in its set's restart, if one is due."""
    if not record.node.node_set or not (leader := rank_zero(state, record)):
        return Txn()
    if record.set_restarts < leader.set_restarts:
        return join_restart(state, record, leader.set_restarts, now)
    has_ended = (report.incarnation, report.phase) == (record.node.incarnation - 1, PHASE_ENDED)
    if not (has_ended and must_stop_predecessor(record)):
        return Txn()
    stopped = copy.copy(record)
    stopped.predecessor_runs = False
    return write_node(state, stopped)


def began_with_set(record: NodeRecord) -> bool:
    """Whether this incarnation is one of the whole set's, and not from a restart of its own."""
    return record.node.incarnation in (1, record.set_incarnation)


def must_stop_predecessor(record: NodeRecord) -> bool:
    # A replica of 0.1.0 starts the new command at once, and leaves the field set.
    node = record.node
    is_waiting = node.state == node_state.STARTING and not node.pid
    return record.predecessor_runs and is_waiting and began_with_set(record)


def _is_ready_for(record: NodeRecord, set_restarts: int) -> bool:
    """Whether the rank lets its set start: it has a runner, and nothing from before runs there."""
    if record.node.state not in _RUNNING:
        return node_state.is_ready_or_succeeded(record)
    return record.set_restarts >= set_restarts and not must_stop_predecessor(record)


def annotations_of(state: State, set_id: str) -> dict[str, str]:
    return {row.value.key: row.value.value for row in state.annotations_by_set[set_id].values()}


def annotate(state: State, set_id: str, given: Mapping[str, str]) -> Iterator[Txn]:
    """Writes annotations, each under its own key so that ranks never conflict. Empty removes."""
    for key, value in given.items():
        row_id = f"{set_id}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        wanted = Annotation(key=key, value=value) if value else None
        if state.annotations.get(row_id) != wanted:
            table = state.annotations
            yield Txn().put(table, row_id, wanted) if wanted else Txn().delete(table, row_id)


def collect_annotations(state: State) -> Iterator[Txn]:
    for set_id in state.annotations_by_set.groups.keys() - state.requests_by_set.groups.keys():
        for row_id in state.annotations_by_set[set_id]:
            yield Txn().delete(state.annotations, row_id)
