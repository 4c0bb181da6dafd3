"""Queues a node or a whole set again: by its `restart_on`, or when a failed set is reconstructed.

A node with restarts left stays `stopping` until its job is gone, and then goes to `pending` in one
write. So no waiter sees it ended, and no two attempts overlap. A set's restart is decided by the
write to its request, and any controller brings the ranks that are behind into it.
"""

import copy
from collections.abc import Sequence

from watchbill._event_kinds import EventKind
from watchbill.v1.app_pb2 import Template
from watchbill.v1.event_pb2 import Event
from watchbill.v1.node_set_pb2 import NODE_SET_STATE_PENDING
from watchbill_server.model import node_sets, node_state
from watchbill_server.model.nodes import request_of, write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord, RequestRecord
from watchbill_server.store.state import State, has_ended, request_key_of
from watchbill_server.store.tables import Txn

_DEFAULT_MAX_RESTARTS = 10
_REASONS = {
    "walltime": {NodeReason.WALLTIME},
    "preempted": {NodeReason.PREEMPTED, NodeReason.EVICTED},
    "host_failed": {NodeReason.HOST_FAILED, NodeReason.LOST, NodeReason.MASTER_FAILED},
    "failed": {
        *(NodeReason.EXITED, NodeReason.EXITED_BEFORE_READY, NodeReason.SIGNALED),
        *(NodeReason.OUT_OF_MEMORY, NodeReason.SETUP_FAILED, NodeReason.JOB_ENDED),
    },
}


def allow_all(record: NodeRecord, template: Template) -> None:
    """Gives a node its full number of restarts. One that an app keeps is replaced instead."""
    if template.restart_on and not record.node.kept:
        record.restarts_left = allowed_by(template)


def allowed_by(template: Template) -> int:
    return template.max_restarts if template.HasField("max_restarts") else _DEFAULT_MAX_RESTARTS


def may_follow_set(state: State, ended: NodeRecord) -> bool:
    """Whether a rank that has ended may yet be queued again, because its set is."""
    key = request_key_of(ended.node)
    request = state.requests.get(key)
    if not (ended.node.node_set and request) or request.ending.reason:
        return False
    ranks = (row.value for row in state.nodes_by_request[key].values())
    return ended.requeues < request.requeues or any(
        rank.restarts_left and not has_ended(rank.node) for rank in ranks
    )


def after_job(state: State, ended: Sequence[NodeRecord], job_reason: str, now: float) -> list[Txn]:
    """Returns the writes that queue a job's nodes again, or none if they are to stay ended.

    `ended` has the nodes that were still in the job, as they would be stored without a restart.
    """
    if not (ended and all(has_ended(record.node) and record.restarts_left for record in ended)):
        return []
    first, key = ended[0], request_key_of(ended[0].node)
    request = state.requests[key]
    if request.ending.reason:
        return []
    if not first.node.node_set:
        is_due = _is_covered(request.template, ended, job_reason)
        return [_requeue(state, first, first.restarts_left - 1, now)] if is_due else []
    # Those that have left go first, so that the set never looks complete on the way.
    left = [row.value for row in state.nodes_by_request[key].values() if has_ended(row.value.node)]
    ranks = [*left, *ended]
    if first.requeues < request.requeues:
        return requeue_ranks(state, request, ranks, now)
    is_due = _is_covered(request.template, ranks, job_reason)
    return requeue_set(state, key, ranks, first.restarts_left - 1, now) if is_due else []


def requeue_set(
    state: State, key: str, ranks: Sequence[NodeRecord], restarts_left: int, now: float
) -> list[Txn]:
    """Begins the next attempt of a set whose ranks have all ended."""
    request = copy.copy(state.requests[key])
    request.requeues, request.restarts_left = request.requeues + 1, restarts_left
    request.reported_state = NODE_SET_STATE_PENDING
    request.ClearField("ending")  # Release 0.1.0 marks a failed set there.
    node = request.prototype
    event = Event(kind=EventKind.NODE_SET_PENDING, app=node.app, node_set=node.node_set)
    decided = Txn().put(state.requests, key, request).report(event)
    return [decided, *requeue_ranks(state, request, ranks, now)]


def requeue_ranks(
    state: State, request: RequestRecord, ranks: Sequence[NodeRecord], now: float
) -> list[Txn]:
    """Brings the ranks that have ended, and are behind their request, into its attempt."""
    stored = state.nodes_by_request[request_key_of(request.prototype)].values()
    set_restarts = max((row.value.set_restarts for row in stored), default=0)
    return [
        _requeue(
            state,
            record,
            request.restarts_left,
            now,
            NodeRecord(
                requeues=request.requeues,
                set_restarts=set_restarts,
                set_incarnation=record.node.incarnation + 1,
            ),
        )
        for record in ranks
        if has_ended(record.node) and record.requeues < request.requeues
    ]


def _is_covered(template: Template, nodes: Sequence[NodeRecord], job_reason: str) -> bool:
    if not (culprit := node_sets.root_cause_rank(nodes)):
        return False
    # A command may fail of a dead peer or a signal before the scheduler says what happened.
    reasons = {culprit.node.reason} | ({job_reason} - {NodeReason.JOB_ENDED})
    return any(reasons & _REASONS.get(cause, set()) for cause in template.restart_on)


def _requeue(
    state: State, ended: NodeRecord, restarts_left: int, now: float, rank: NodeRecord | None = None
) -> Txn:
    again, node = node_state.restart(ended, now, in_place=False), ended.node
    again.MergeFrom(rank or NodeRecord())
    again.node.host, again.predecessor_runs = "", False
    request = request_of(state, ended)
    again.never_ready = node_state.awaits_first_ready(ended) and now < request.deadline
    if request.template.restart_on:
        again.restarts_left = restarts_left
    message = f"Attempt {node.incarnation} has ended ({node.reason}), and the next is being queued."
    node_state.set_cause(again.node, Cause(reason=NodeReason.RESTARTING, message=message))
    return write_node(state, again, since=[state.nodes[node.id], ended])
