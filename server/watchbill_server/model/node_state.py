"""The state machine of a node. Each function returns a new record."""

import copy

from watchbill.v1 import node_pb2 as pb
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.store.state import has_ended

PENDING = pb.NODE_STATE_PENDING
SUBMITTED = pb.NODE_STATE_SUBMITTED
STARTING = pb.NODE_STATE_STARTING
READY = pb.NODE_STATE_READY
STOPPING = pb.NODE_STATE_STOPPING
FINISHED = pb.NODE_STATE_FINISHED
FAILED = pb.NODE_STATE_FAILED

TRANSITIONS = {
    PENDING: {SUBMITTED, FINISHED, FAILED},
    # Back to pending only while no runner has claimed it, so nothing has run.
    SUBMITTED: {PENDING, STARTING, STOPPING, FAILED},
    STARTING: {READY, STOPPING, FINISHED, FAILED},
    READY: {STOPPING, FINISHED, FAILED},
    STOPPING: {FINISHED, FAILED},
    FINISHED: set(),
    FAILED: set(),
}
RESTARTS = {
    STARTING: {STARTING, PENDING},
    READY: {STARTING},
    FINISHED: {PENDING},
    FAILED: {PENDING},
}
"""The transitions that begin a new incarnation."""

RELEASES = (NodeReason.RELEASED, NodeReason.ORPHANED)
"""The reasons for stopping a node that are no failure of its own."""
_FINAL = (*RELEASES, NodeReason.CANCELLED, NodeReason.TIMEOUT)
"""The reasons for stopping a node after which its restart_on does not apply."""
RELEASED = Cause(reason=NodeReason.RELEASED, message="It was released.")
REVOKED = "revoked"
"""In place of a runner's id, so that the runner is dismissed if it calls again."""
TERMINATED = "Its job was ended from outside"
"""Starts the message of a node whose runner lived to report that."""


class IllegalTransitionError(Exception):
    pass


def transition(
    record: NodeRecord, state: pb.NodeState.ValueType, cause: Cause, now: float
) -> NodeRecord:
    if state not in TRANSITIONS[record.node.state]:
        raise _illegal(record, state)
    return _enter(record, state, cause, now)


def submit(record: NodeRecord, tag: str, now: float) -> NodeRecord:
    waiting = Cause(
        reason=NodeReason.WAITING_FOR_SCHEDULER, message="Waiting for its job to start."
    )
    submitted = transition(record, SUBMITTED, waiting, now)
    submitted.job = tag
    return submitted


def claim(record: NodeRecord, runner_id: str, host: str, job_id: str, now: float) -> NodeRecord:
    waiting = Cause(reason=NodeReason.WAITING_FOR_READY, message="Its command is about to start.")
    claimed = transition(record, STARTING, waiting, now)
    claimed.runner_id, claimed.node.host, claimed.node.job_id = runner_id, host, job_id
    claimed.node.address = ""
    return claimed


def requeue(record: NodeRecord, cause: Cause, now: float) -> NodeRecord:
    """Makes a node wait for another job, in the same incarnation. Its command must not have run."""
    if record.node.state != STARTING:
        return transition(record, PENDING, cause, now)
    unclaimed = _enter(record, PENDING, cause, now)
    unclaimed.node.host = ""
    return unclaimed


def stop(record: NodeRecord, cause: Cause, now: float) -> NodeRecord:
    """Asks a node to stop, or ends it if it is pending. The first cause stands.

    A node that was to be restarted has not failed for good, so there a final cause replaces it.
    """
    if record.restarts_left and cause.reason in _FINAL and not has_ended(record.node):
        record = copy.copy(record)
        record.ClearField("restarts_left")
        if record.node.state == STOPPING:
            set_cause(record.node, cause)
    if record.node.state == PENDING:
        return end(record, cause, now)
    if record.node.state == STOPPING or has_ended(record.node):
        return record
    return transition(record, STOPPING, cause, now)


def end(record: NodeRecord, cause: Cause, now: float, exit_code: int | None = None) -> NodeRecord:
    """Moves a node to finished or failed. Nothing of it may be running any more."""
    success = is_success(cause, exit_code)
    ended = transition(record, FINISHED if success else FAILED, cause, now)
    if exit_code is not None:
        ended.node.exit_code = exit_code
    if not success and record.HasField("restarts_left") and not record.restarts_left:
        ended.node.message += " It has no restarts left (max_restarts)."
    return ended


def is_success(cause: Cause, exit_code: int | None) -> bool:
    return cause.reason in RELEASES or (cause.reason == NodeReason.EXITED and exit_code == 0)


def may_restart(record: NodeRecord) -> bool:
    """Whether the node is stopping, and may be queued again once its job is gone."""
    return record.node.state == STOPPING and record.restarts_left > 0


def restart(record: NodeRecord, now: float, *, in_place: bool) -> NodeRecord:
    """Begins the next incarnation, under the same runner or in a new job."""
    state = STARTING if in_place else PENDING
    if state not in RESTARTS.get(record.node.state, ()):
        raise _illegal(record, state)
    cause = Cause(reason=NodeReason.RESTARTING, message="Waiting for its fresh process to start.")
    fresh = _enter(record, state, cause, now)
    fresh.node.incarnation += 1
    fresh.node.pid = fresh.lost_submits = fresh.steps = 0
    fresh.ready_at = fresh.began_at = fresh.failed_at = 0
    fresh.was_ready = fresh.never_ready = False
    fresh.node.queued_at.CopyFrom(fresh.node.state_since)
    fresh.node.ClearField("exit_code")
    fresh.node.ClearField("cpu_seconds")
    fresh.node.ClearField("peak_memory_bytes")
    fresh.node.log_tail = ""
    return fresh


def revoke_claim(record: NodeRecord) -> NodeRecord:
    """Takes a node from its silent warm slot. It restarts in a new job, once this one is gone."""
    revoked = copy.copy(record)
    revoked.runner_id = REVOKED
    revoked.silent_slots += 1
    message = "Its warm slot did not answer. Once that job is gone, it gets another."
    set_cause(revoked.node, Cause(reason=NodeReason.RESTARTING, message=message))
    return revoked


def is_ready_or_succeeded(record: NodeRecord) -> bool:
    """Whether the node is ready, or has exited with status 0 since."""
    node = record.node
    return node.state == READY or (node.state == FINISHED and node.reason == NodeReason.EXITED)


def awaits_first_ready(record: NodeRecord) -> bool:
    """Whether the node has yet to be ready for the caller that requested it."""
    is_first = record.node.incarnation == 1 + record.silent_slots or record.never_ready
    return is_first and not record.was_ready


def is_serving(record: NodeRecord) -> bool:
    """Whether the node is ready, and neither unhealthy nor draining."""
    node = record.node
    return node.state == READY and node.reason not in (NodeReason.UNHEALTHY, NodeReason.DRAINING)


def is_leaving(record: NodeRecord) -> bool:
    return record.node.state == STOPPING or has_ended(record.node)


def cause_of(node: pb.Node) -> Cause:
    return Cause(reason=node.reason, message=node.message, scheduler_reason=node.scheduler_reason)


def set_cause(node: pb.Node, cause: Cause) -> None:
    node.reason, node.message = cause.reason, cause.message
    node.scheduler_reason = cause.scheduler_reason


def to_public(record: NodeRecord) -> pb.Node:
    """Returns the node as users see it, with any condition in place of its own reason."""
    node = copy.copy(record.node)
    if record.concern.reason:
        set_cause(node, record.concern)
    return node


def _enter(
    record: NodeRecord, state: pb.NodeState.ValueType, cause: Cause, now: float
) -> NodeRecord:
    moved = copy.copy(record)
    moved.node.state = state
    moved.node.state_since.FromMilliseconds(int(now * 1000))
    moved.node.ClearField("estimated_start_at")
    moved.ClearField("concern")
    set_cause(moved.node, cause)
    if state == READY:
        moved.was_ready, moved.ready_at = True, now
        moved.first_ready_at = record.first_ready_at or now
    if state == STARTING:
        moved.started_at = record.started_at or now
        moved.node.started_at.CopyFrom(moved.node.state_since)
    if state in (PENDING, FINISHED, FAILED):
        moved.job = moved.runner_id = ""
        moved.ClearField("listing")
    if state == PENDING:
        moved.node.ClearField("started_at")
        moved.node.job_id, moved.started_at = "", 0
        moved.first_ready_at = 0
    return moved


def _illegal(record: NodeRecord, state: pb.NodeState.ValueType) -> IllegalTransitionError:
    old, new = pb.NodeState.Name(record.node.state), pb.NodeState.Name(state)
    return IllegalTransitionError(f"{record.node.id} cannot go from {old} to {new}")
