"""Decides when a scheduler's estimate of a job's start is worth a write."""

import copy

from watchbill_server.drivers import JobState, Observation, Wait
from watchbill_server.model import node_state
from watchbill_server.records.records_pb2 import NodeRecord

_LEAST_SECONDS = 120.0
_LEAST_SHARE = 0.2
"""A stored estimate stands until it is off by those seconds, and by this share of the wait."""


def with_estimate(record: NodeRecord, own: Observation | None, now: float) -> NodeRecord:
    """Returns the record itself, unless its estimate is to change."""
    if record.node.state != node_state.SUBMITTED or not own or own.state is not JobState.QUEUED:
        return record
    stored, new = record.node.estimated_start_at.seconds, own.estimated_start_at or 0
    changed = copy.copy(record)
    if new > now:
        if abs(new - stored) <= max(_LEAST_SECONDS, _LEAST_SHARE * (min(new, stored) - now)):
            return record
        changed.node.estimated_start_at.FromSeconds(int(new))
    # Slurm has none for a moment whenever it plans anew, so only a hold takes one back.
    elif stored and own.waits_for is Wait.HOLD:
        changed.node.ClearField("estimated_start_at")
    else:
        return record
    return changed
