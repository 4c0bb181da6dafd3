"""Decides what becomes of a job's nodes once the job is gone: they end, or are queued again."""

from dataclasses import dataclass

from watchbill_server import limits
from watchbill_server.drivers import (
    NEVER_STARTED,
    DriverError,
    NoAnswerError,
    Observation,
    QuotaError,
)
from watchbill_server.model import node_state
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord

_MOST_LOST_SUBMITS = 3
_ENDINGS: dict[str, str] = {
    NodeReason.WALLTIME: "Its job reached its walltime. Ask for a longer one.",
    NodeReason.OUT_OF_MEMORY: "Its job ran out of memory. Ask for more.",
    NodeReason.PREEMPTED: "Its job was preempted. Request or reconstruct it again.",
    NodeReason.EVICTED: "Its pod was evicted. Request or reconstruct it again.",
    NodeReason.IMAGE_MISSING: "Its image could not be pulled. Check its name and the pull secret.",
    NodeReason.IMAGE_UNUSABLE: "Its runner cannot start in its image. Use one with Python 3.10 "
    "or newer, grpcio and protobuf.",
    NodeReason.POD_STUCK: "Its pod had a host, and did not start within start_timeout. "
    "See `kubectl events`.",
    NodeReason.CANCELLED: "Its job was cancelled from outside watchbill.",
    NodeReason.HOST_FAILED: "Its host failed. Request or reconstruct it again.",
    NodeReason.MASTER_FAILED: "The YARN application master of its queue failed, and was not "
    "restarted.",
}


@dataclass(frozen=True)
class JobOutcome:
    """How a job ended, or why it never existed."""

    cause: Cause
    never_existed: bool = False
    """If so, its nodes may get another job."""
    submit_failed: bool = False
    """Only this counts against the nodes' three submits. A replica's own crash does not."""
    is_put_off: bool = False
    """Its nodes wait for a refusal to pass, and show the cause meanwhile."""
    exit_code: int | None = None
    output: str = ""


def refused(refusal: DriverError) -> JobOutcome:
    output = str(refusal)
    if isinstance(refusal, QuotaError):
        message = f"A quota in the scheduler has no room. Ask for less, or later: {output}"
        return JobOutcome(
            Cause(reason=NodeReason.OVER_QUOTA, message=message, scheduler_reason=output)
        )
    message = f"The scheduler refused its job: {output}"
    return JobOutcome(
        Cause(reason=NodeReason.SUBMIT_REFUSED, message=message, scheduler_reason=output)
    )


def never_arrived(error: DriverError | None) -> JobOutcome:
    output = str(error or "")
    message = f"Its job never showed up in the scheduler after being submitted. {output}".strip()
    cause = Cause(reason=NodeReason.SUBMIT_REFUSED, message=message, scheduler_reason=output)
    failed = error is not None and not isinstance(error, NoAnswerError)
    return JobOutcome(cause, never_existed=True, submit_failed=failed)


def unanswered(host: str, error: str, *, was_up: bool) -> JobOutcome:
    """`was_up` says that this leader submitted the job, so the service was never away."""
    if was_up:
        message = (
            f"Its runner on {host[:255]} could not reach the service ({error[:1000]}). "
            "Check that this host can reach the address that the service advertises."
        )
    else:
        message = "Its job started while the service was away, and another is to be submitted."
    cause = Cause(reason=NodeReason.LOST, message=message)
    return JobOutcome(cause, never_existed=True, submit_failed=was_up)


def put_off(cause: Cause) -> JobOutcome:
    return JobOutcome(cause, never_existed=True, is_put_off=True)


def restored() -> JobOutcome:
    message = "The store was restored from before its job started, so it may have run already."
    return JobOutcome(Cause(reason=NodeReason.RESTORED, message=message))


def ended(last_seen: Observation | None, *, claimed: bool) -> JobOutcome:
    message = (
        "Its job ended without its runner reporting why, as when the runner is killed."
        if claimed
        else "Its job ended before its runner called. Check that the runner starts there."
    )
    if last_seen is None:
        return JobOutcome(Cause(reason=NodeReason.JOB_ENDED, message=message))
    if last_seen.reason == NEVER_STARTED:
        if not claimed:
            message = "Its job never started, and another is about to be submitted."
        output = last_seen.scheduler_reason
        cause = Cause(reason=NodeReason.JOB_ENDED, message=message, scheduler_reason=output)
        return JobOutcome(cause, never_existed=not claimed)
    cause = Cause(
        reason=last_seen.reason or NodeReason.JOB_ENDED,
        message=_ENDINGS.get(last_seen.reason, message),
        scheduler_reason=last_seen.scheduler_reason,
    )
    return JobOutcome(cause, exit_code=last_seen.exit_code, output=last_seen.output)


def after_job(record: NodeRecord, outcome: JobOutcome, now: float) -> NodeRecord:
    """Returns the node after its job: pending again, restarted, finished or failed."""
    node = record.node
    lost_submits = record.lost_submits + outcome.submit_failed
    may_retry = outcome.never_existed and lost_submits < _MOST_LOST_SUBMITS
    if node.state in (node_state.SUBMITTED, node_state.STARTING) and may_retry:
        waiting = Cause(reason=NodeReason.WAITING_FOR_DRIVER, message=outcome.cause.message)
        again = node_state.requeue(record, waiting, now)
        again.lost_submits = lost_submits
        if outcome.is_put_off:
            node_state.set_cause(again.node, outcome.cause)
            again.concern.CopyFrom(outcome.cause)
        return again
    if (
        node.state == node_state.STARTING
        and node.reason == NodeReason.RESTARTING
        and not node.node_set
    ):
        # The restart was asked of a runner that was already dying. A new job gives what was asked.
        return node_state.restart(record, now, in_place=False)
    cause = outcome.cause
    scheduler_knows_more = node.reason == NodeReason.JOB_ENDED != cause.reason
    if node.state == node_state.STOPPING and not scheduler_knows_more:
        cause = node_state.cause_of(node)
        cause.scheduler_reason = outcome.cause.scheduler_reason
    known = node.HasField("exit_code") or cause.reason in node_state.RELEASES
    result = node_state.end(record, cause, now, None if known else outcome.exit_code)
    result.node.log_tail = node.log_tail or outcome.output[-limits.LOG_TAIL_BYTES :]
    return result


def without_job(record: NodeRecord, now: float) -> NodeRecord:
    """Returns a rank after its set's job was never recorded, or ended before any rank ran."""
    if record.node.state == node_state.STOPPING:
        return node_state.end(record, node_state.cause_of(record.node), now)
    waiting = Cause(
        reason=NodeReason.WAITING_FOR_DRIVER, message="Waiting for its set to be submitted."
    )
    return node_state.requeue(record, waiting, now)
