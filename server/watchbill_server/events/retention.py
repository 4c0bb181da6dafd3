"""Drops the oldest events. Nothing here does I/O."""

import itertools

from watchbill_server import limits
from watchbill_server.records.records_pb2 import EventFloor
from watchbill_server.store.state import ONLY, State
from watchbill_server.store.tables import Txn

_KEYS_A_TRANSACTION = 100
_LEAST_KEPT = 5
"""Seconds for which no count pushes out an event, so that a reader who keeps up gets it."""


def trim(state: State, keep_count: int, keep_seconds: float, now: float) -> Txn:
    """Deletes old events, moving the floor in the same Txn so that no reader skips a gap."""
    log, change, floor = state.event_log, Txn(), None
    count, size = log.event_count, log.byte_count
    for row in itertools.islice(log.since(0), _KEYS_A_TRANSACTION):
        age = now - row.value.time
        surplus = (count > keep_count or size > limits.KEPT_EVENT_BYTES) and age > _LEAST_KEPT
        if not surplus and age <= keep_seconds:
            break
        count, size = count - row.value.size, size - len(row.value.data)
        change.delete(state.events, row.id)
        floor = EventFloor(revision=row.revision, index=row.value.size - 1)
    return change.put(state.event_floors, ONLY, floor) if floor else change
