"""Tracks the keys that the watch delivered, so that one short read of etcd can verify the cache."""

from collections.abc import Iterable
from typing import NamedTuple

from watchbill_server.store.state import State


class Summary(NamedTuple):
    """A key count and recent puts. If no put was missed, an equal count shows no delete was."""

    key_count: int
    written: dict[str, int]
    """The revision of each key that has been written since the last check, and still exists."""


class ConsistencyCheck:
    def __init__(self, state: State) -> None:
        self.checked = 0
        """The last revision at which the cache is known to have equalled etcd."""
        self._state = state
        self._written: dict[str, int] = {}
        self._in_no_table: dict[str, int] = {}

    def restart(self, revision: int, keys: Iterable[tuple[str, int]]) -> None:
        """Starts again from a full list of keys, each with its revision."""
        self.checked, self._written = revision, {}
        self._in_no_table = {key: at for key, at in keys if not self._state.locate(key)[0]}

    def note_put(self, key: str, revision: int) -> None:
        self._written[key] = revision
        if not self._state.locate(key)[0]:
            self._in_no_table[key] = revision

    def note_delete(self, key: str) -> None:
        self._written.pop(key, None)
        self._in_no_table.pop(key, None)

    def confirm(self, revision: int) -> None:
        self.checked = revision
        self._written = {key: at for key, at in self._written.items() if at > revision}

    def revision(self, key: str) -> int:
        table, row_id = self._state.locate(key)
        return table.revision(row_id) if table else self._in_no_table.get(key, 0)

    def summary(self) -> Summary:
        tables = self._state.tables.values()
        rows = sum(len(table.rows) + len(table.malformed) for table in tables)
        return Summary(rows + len(self._in_no_table), dict(self._written))
