"""Slows a queue's submits while its scheduler refuses jobs for a cause that passes."""

from dataclasses import dataclass

from watchbill._shared.backoff import backoff_delay
from watchbill_server.drivers import DriverError, NoAnswerError, QuotaError, TryLaterError, Wait
from watchbill_server.model import node_state
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause
from watchbill_server.store.state import State, cluster_of

_FIRST_DELAY = 1.0
_LONGEST_DELAY = 60.0


@dataclass
class QueueBackoff:
    """A queue's latest refusal, and what came after. It lasts until no node of the queue waits."""

    error: DriverError
    refused_at: float
    due: float
    failures: int = 1
    accepted: int = 0

    @classmethod
    def after(cls, last: "QueueBackoff | None", error: DriverError, now: float) -> "QueueBackoff":
        failures = last.failures + 1 if last and not last.accepted else 1
        return cls(
            error, now, now + backoff_delay(failures, _FIRST_DELAY, _LONGEST_DELAY), failures
        )

    @property
    def is_at_limit(self) -> bool:
        return _is_at_limit(self.error)

    def room(self, in_flight: int, now: float) -> int:
        """Returns how many more jobs to submit: one at a time, and more as they are accepted."""
        return max(1, self.accepted // 2) - in_flight if now >= self.due else 0


def passes(state: State, queue: str, answer: object) -> bool:
    """Whether a submit failed for a cause that passes by itself."""
    if isinstance(answer, QuotaError):
        # Warm slots may hold that quota, and they give way.
        return bool(state.slots_by_cluster[cluster_of(queue)])
    return isinstance(answer, TryLaterError | NoAnswerError)


def unconfirmed(state: State, queue: str) -> set[str]:
    """Returns the tags of the queue's jobs that have nodes, and no id from the scheduler yet."""
    records = (row.value for row in state.waiting_nodes[queue, node_state.SUBMITTED].values())
    return {record.job for record in records if not record.node.job_id}


def cause_of(error: DriverError) -> Cause:
    """Returns the condition of a node that waits because of this error."""
    if _is_at_limit(error):
        reason, why = NodeReason.WAITING_FOR_QUOTA, "A limit in the scheduler is reached"
    else:
        reason, why = NodeReason.WAITING_FOR_SCHEDULER, "The scheduler takes no job for now"
    message = f"{why}, so it waits its turn to be submitted. {error}"
    return Cause(reason=reason, message=message, scheduler_reason=str(error))


def _is_at_limit(error: DriverError) -> bool:
    return isinstance(error, QuotaError) or (
        isinstance(error, TryLaterError) and error.waits_for is Wait.QUOTA
    )
