"""Restarts a whole set so that no new rank meets an old one. Nothing here does I/O.

Rank 0's record is written first, and that write decides the restart. Any replica brings the other
ranks into it, so it may take many transactions and outlives its caller. Each runner is then told to
stop its old command, and rank 0 starts again once all have reported that.
"""

import copy

from watchbill.runner.v1 import runner_pb2 as pb
from watchbill_server.model import node_state
from watchbill_server.model.nodes import write_node
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn

_RUNNING = (node_state.STARTING, node_state.READY)


def rank_zero(state: State, record: NodeRecord) -> NodeRecord | None:
    """Rank 0 of the job that the node is in."""
    return state.nodes.get(state.jobs[record.job].node_ids[0])


def join(state: State, record: NodeRecord, set_restarts: int, now: float) -> Txn:
    """Begins the rank's incarnation for that restart, unless it has begun or the rank is ending."""
    if record.set_restarts >= set_restarts or record.node.state not in _RUNNING:
        return Txn()
    fresh = node_state.restart(record, now, in_place=True)
    fresh.set_restarts, fresh.set_incarnation = set_restarts, fresh.node.incarnation
    fresh.predecessor_runs = True
    return write_node(state, fresh)


def advance(state: State, record: NodeRecord, report: pb.Report, now: float) -> Txn:
    """The rank's next step in its set's restart, if one is due."""
    if not record.node.node_set or not (leader := rank_zero(state, record)):
        return Txn()
    if record.set_restarts < leader.set_restarts:
        return join(state, record, leader.set_restarts, now)
    has_ended = (report.incarnation, report.phase) == (record.node.incarnation - 1, pb.PHASE_ENDED)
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


def is_ready_for(record: NodeRecord, set_restarts: int) -> bool:
    """Whether the rank lets its set start: it has a runner, and nothing from before runs there."""
    if record.node.state not in _RUNNING:
        return node_state.is_ready_or_succeeded(record)
    return record.set_restarts >= set_restarts and not must_stop_predecessor(record)
