"""Keeps a table's rows in order, so that a page costs the same however long its list is."""

import bisect
from collections.abc import Callable, Hashable, Iterator, Set
from typing import Generic, TypeVar

from watchbill_server.store.tables import Row, Table

T = TypeVar("T")


class SortedIndex(Generic[T]):
    """Puts each row in the lists that `lists_of` names, sorted by `key_of`."""

    def __init__(
        self,
        table: Table[T],
        lists_of: Callable[[Row[T]], Set[Hashable]],
        key_of: Callable[[Row[T]], str],
    ) -> None:
        self._table = table
        self._lists_of = lists_of
        self._key_of = key_of
        self._lists: dict[Hashable, list[tuple[str, str]]] = {}
        table.observers.append(self)

    def count(self, name: Hashable) -> int:
        return len(self._lists.get(name, ()))

    def after(self, name: Hashable, key: str) -> Iterator[tuple[str, Row[T]]]:
        """Yields (key, row) for greater keys. Of rows with the same key, only the first."""
        entries = self._lists.get(name, [])
        for place in range(bisect.bisect_left(entries, (key, "")), len(entries)):
            its_key, row_id = entries[place]
            if its_key != key:
                key = its_key
                yield key, self._table.rows[row_id]

    def replace(self, old: Row[T] | None, new: Row[T] | None) -> None:
        was, left = self._place(old)
        now, entered = self._place(new)
        if was == now:
            left, entered = left - entered, entered - left
        for name in left:
            entries = self._lists[name]
            del entries[bisect.bisect_left(entries, was)]
            if not entries:
                del self._lists[name]
        for name in entered:
            bisect.insort(self._lists.setdefault(name, []), now)

    def _place(self, row: Row[T] | None) -> tuple[tuple[str, str], Set[Hashable]]:
        return ((self._key_of(row), row.id), self._lists_of(row)) if row else (("", ""), set())
