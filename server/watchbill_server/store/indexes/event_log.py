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
    """Left as bytes, which take a fraction of the memory, since most are never read."""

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
    """The time comes first only so that listing etcd gives them nearly in order."""
    return f"{int(now * 1000):012x}{secrets.token_hex(6)}"


class EventLog:
    """The log itself is the topic for a new event."""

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
        """Those of that revision and later. The log must not change meanwhile."""
        return map(self._rows.__getitem__, range(self._place(revision), len(self._rows)))

    def newest_first(self) -> Iterator[Row[PackedEvents]]:
        """The log must not change meanwhile."""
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
