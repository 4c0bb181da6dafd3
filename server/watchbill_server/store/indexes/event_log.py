"""Puts the stored events in order. Each key holds those of one transaction. No I/O happens here."""

import bisect
import secrets
import sys
from collections.abc import Iterator
from typing import NamedTuple

from watchbill_server.records.records_pb2 import EventBatch
from watchbill_server.store.notifier import ChangeNotifier
from watchbill_server.store.tables import Row, Table


class PackedEvents(NamedTuple):
    """One transaction's events, left as bytes to save memory, since most are never read."""

    data: bytes
    time: float
    size: int
    apps: tuple[str, ...]

    @classmethod
    def decode(cls, _: str, data: bytes) -> "PackedEvents":
        batch = EventBatch.FromString(data)
        apps = tuple({sys.intern(event.app) for event in batch.events})
        return cls(data, batch.time, len(batch.events), apps)


def new_batch_id(now: float) -> str:
    """Returns a key for a batch. Time comes first so that etcd lists them nearly in order."""
    return f"{int(now * 1000):012x}{secrets.token_hex(6)}"


class EventLog:
    """The event batches in order of revision. The object is also the topic for a new event."""

    def __init__(self, table: Table[PackedEvents], notifier: ChangeNotifier) -> None:
        self.event_count = 0
        self.byte_count = 0
        self._rows: list[Row[PackedEvents]] = []
        self._notifier = notifier
        table.observers.append(self)

    @property
    def newest(self) -> Row[PackedEvents] | None:
        return self._rows[-1] if self._rows else None

    def since(self, revision: int) -> Iterator[Row[PackedEvents]]:
        """Iterates over the batches from a revision on. The log must not change meanwhile."""
        return map(self._rows.__getitem__, range(self._place(revision), len(self._rows)))

    def newest_first(self) -> Iterator[Row[PackedEvents]]:
        """Iterates over the batches backwards. The log must not change meanwhile."""
        return reversed(self._rows)

    def replace(self, old: Row[PackedEvents] | None, new: Row[PackedEvents] | None) -> None:
        if old == new:
            return
        if old:
            del self._rows[self._rows.index(old, self._place(old.revision))]
            self.event_count -= old.value.size
            self.byte_count -= len(old.value.data)
        if new:
            self._rows.insert(self._place(new.revision), new)
            self.event_count += new.value.size
            self.byte_count += len(new.value.data)
            self._notifier.publish(self)

    def _place(self, revision: int) -> int:
        return bisect.bisect_left(self._rows, revision, key=lambda row: row.revision)
