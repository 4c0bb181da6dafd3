"""Typed views of etcd's keys in memory, and conditional changes to them. No I/O happens here."""

import contextlib
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from google.protobuf.message import DecodeError

from watchbill.v1.event_pb2 import Event
from watchbill_server.store.notifier import ChangeNotifier, Topic

log = logging.getLogger(__name__)
T = TypeVar("T")

# etcd takes 128 operations and 1.5 MiB a transaction. Room is left for a fence and the events.
_MOST_OPERATIONS = 120
_MOST_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Row(Generic[T]):
    """One key's decoded value and revisions. The value is shared: copy it before changing it."""

    id: str
    value: T
    created: int
    revision: int
    lease: int = 0


class TableObserver(Protocol[T]):
    def replace(self, old: Row[T] | None, new: Row[T] | None) -> None: ...


class Index(Generic[T]):
    """Groups a table's rows by a key. A row whose key is None is left out."""

    def __init__(self, key_of: Callable[[Row[T]], Hashable], notifier: ChangeNotifier) -> None:
        self._key_of = key_of
        self._notifier = notifier
        self.groups: dict[Any, dict[str, Row[T]]] = {}

    def __getitem__(self, key: Hashable) -> Mapping[str, Row[T]]:
        return self.groups.get(key, {})

    def topic(self, key: Hashable) -> Topic:
        """Returns the topic for rows that enter, leave or change within one group."""
        return (self, key)

    def replace(self, old: Row[T] | None, new: Row[T] | None) -> None:
        if old and (key := self._key_of(old)) is not None:
            del self.groups[key][old.id]
            if not self.groups[key]:
                del self.groups[key]
            self._notifier.publish(self.topic(key), old.id)
        if new and (key := self._key_of(new)) is not None:
            self.groups.setdefault(key, {})[new.id] = new
            self._notifier.publish(self.topic(key), new.id)


class Table(Generic[T]):
    """The keys under one prefix. The table itself is the topic for a change to any of them."""

    def __init__(
        self,
        prefix: str,
        decode: Callable[[str, bytes], T],
        encode: Callable[[T], bytes],
        notifier: ChangeNotifier,
    ) -> None:
        self.prefix = prefix
        self.encode = encode
        self.rows: dict[str, Row[T]] = {}
        self.malformed: dict[str, int] = {}
        self._decode = decode
        self._notifier = notifier
        self.observers: list[TableObserver[T]] = []

    def __getitem__(self, row_id: str) -> T:
        return self.rows[row_id].value

    def get(self, row_id: str) -> T | None:
        row = self.rows.get(row_id)
        return row.value if row else None

    def revision(self, row_id: str) -> int:
        """The revision of the key's last write, or 0 if there is no such key."""
        row = self.rows.get(row_id)
        return row.revision if row else self.malformed.get(row_id, 0)

    def topic(self, row_id: str) -> Topic:
        return (self, row_id)

    def index(self, key_of: Callable[[Row[T]], Hashable]) -> Index[T]:
        self.observers.append(index := Index(key_of, self._notifier))
        return index

    @contextlib.contextmanager
    def observed_by(self, observer: TableObserver[T]) -> Iterator[None]:
        self.observers.append(observer)
        try:
            yield
        finally:
            self.observers.remove(observer)

    def store(self, row_id: str, data: bytes, created: int, revision: int, lease: int) -> None:
        try:
            row = Row(row_id, self._decode(row_id, data), created, revision, lease)
        except (ValueError, DecodeError) as error:
            if row_id not in self.malformed:
                log.warning("Skipping the etcd key %a: %s", self.prefix + row_id[:300], error)
            self._replace(row_id, None)
            self.malformed[row_id] = revision
        else:
            self._replace(row_id, row)

    def remove(self, row_id: str) -> None:
        self._replace(row_id, None)

    def _replace(self, row_id: str, new: Row[T] | None) -> None:
        self.malformed.pop(row_id, None)
        old = self.rows.pop(row_id, None)
        if new:
            self.rows[row_id] = new
        for observer in self.observers:
            observer.replace(old, new)
        self._notifier.publish(self, row_id)
        self._notifier.publish(self.topic(row_id), row_id)


@dataclass(frozen=True)
class Put:
    data: bytes
    lease: int = 0


@dataclass
class Txn:
    """Writes that happen together, and only if every key that they rest on is still as it was read.

    Writing a row also expects it. So a change must be built with no `await` since the reading, and
    a write that arrives late or twice does nothing.
    """

    expected: dict[str, int] = field(default_factory=dict)
    writes: dict[str, Put | None] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    """Recorded if and only if the writes are."""

    def report(self, *events: Event) -> "Txn":
        self.events += events
        return self

    def expect(self, table: Table[Any], row_id: str) -> "Txn":
        self.expected[table.prefix + row_id] = table.revision(row_id)
        return self

    def put(self, table: Table[T], row_id: str, value: T, lease: int = 0) -> "Txn":
        self.writes[table.prefix + row_id] = Put(table.encode(value), lease)
        return self.expect(table, row_id)

    def delete(self, table: Table[Any], row_id: str) -> "Txn":
        self.writes[table.prefix + row_id] = None
        return self.expect(table, row_id)

    def include(self, other: "Txn") -> "Txn":
        self.expected.update(other.expected)
        self.writes.update(other.writes)
        return self.report(*other.events)


def batches(changes: Iterable[Txn]) -> Iterator[Txn]:
    """Joins changes, in order, into as few transactions as etcd allows."""
    batch, operations, size = Txn(), 0, 0
    for change in changes:
        its_operations = len(change.expected.keys() | change.writes.keys())
        its_size = sum(len(put.data) for put in change.writes.values() if put)
        its_size += sum(event.ByteSize() for event in change.events)
        full = operations + its_operations > _MOST_OPERATIONS or size + its_size > _MOST_BYTES
        if batch.writes and (full or not batch.writes.keys().isdisjoint(change.writes)):
            yield batch
            batch, operations, size = Txn(), 0, 0
        batch.include(change)
        operations += its_operations
        size += its_size
    if batch.writes:
        yield batch
