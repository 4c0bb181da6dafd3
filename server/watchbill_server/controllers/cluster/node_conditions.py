"""Says what a node is waiting for, or what is wrong with it, beyond its own state."""

from watchbill_server.controllers.cluster import silent_runners
from watchbill_server.controllers.cluster.observed import ObservedState
from watchbill_server.drivers import DriverError, JobState, Observation
from watchbill_server.model import node_state
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, JobRecord, NodeRecord

_SILENT_AFTER = 3.0
"""Seconds that a runner must be away before its node is written to say so."""
_SILENCES = (NodeReason.RUNNER_SILENT, NodeReason.WAITING_FOR_RUNNER)


def concern_of(
    observed: ObservedState,
    tag: str,
    job: JobRecord,
    record: NodeRecord,
    own: Observation | None,
    quiet: silent_runners.Silence | None,
) -> Cause:
    """Returns the node's condition, or an empty Cause if it has none."""
    state = record.node.state
    is_revoked = record.runner_id == node_state.REVOKED
    if (state == node_state.STOPPING or is_revoked) and (error := observed.cancel_errors.get(tag)):
        message = f"It is stuck: cancelling its job failed, and is being retried. {error}"
        return Cause(reason=NodeReason.CANCEL_FAILED, message=message, scheduler_reason=error)
    if own and own.state is JobState.UNKNOWN:
        message = f"Its job is left alone in the unknown state {own.scheduler_reason!r}."
        return Cause(
            reason=NodeReason.SCHEDULER_STATE_UNKNOWN,
            message=message,
            scheduler_reason=own.scheduler_reason,
        )
    if state in (node_state.SUBMITTED, node_state.STOPPING) and observed.poll_error:
        message = f"The scheduler does not answer, and is being retried. {observed.poll_error}"
        return Cause(reason=NodeReason.SCHEDULER_UNREACHABLE, message=message)
    if state == node_state.STOPPING or is_revoked:
        return Cause()
    if tag in observed.submitting and not job.job_id and record.concern.scheduler_reason:
        return record.concern  # The last refusal stands until this submit is answered.
    if isinstance(answer := observed.submitted.get(tag), DriverError) and not job.job_id:
        message = f"Its job may or may not have been taken, and is being looked for. {answer}"
        return Cause(reason=NodeReason.SUBMIT_UNCONFIRMED, message=message)
    if quiet and (quiet.seconds > _SILENT_AFTER or record.concern.reason in _SILENCES):
        if record.runner_id:
            return Cause(reason=NodeReason.RUNNER_SILENT, message="Its runner is not in touch.")
        message = "Its job is running, and its runner has not called the service yet."
        return Cause(reason=NodeReason.WAITING_FOR_RUNNER, message=message)
    if state == node_state.SUBMITTED and not observed.poll:
        return record.concern  # What the last leader saw stands until the first poll.
    if own and own.state is JobState.QUEUED and state == node_state.SUBMITTED:
        why = own.scheduler_reason
        message = f"Its job waits in the scheduler{f' ({why})' if why else ''}."
        return Cause(reason=NodeReason.WAITING_FOR_SCHEDULER, message=message, scheduler_reason=why)
    return Cause()
