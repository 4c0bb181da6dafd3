"""Remembers the revision at which each list of members last changed, removals included."""

from watchbill.v1.member_pb2 import Member
from watchbill_server.store.tables import Row, Table

_SLOTS = 4096


class MemberChanges:
    """Lists share a fixed number of slots, so a revision may be too late, but never too early."""

    def __init__(self, members: Table[Member]) -> None:
        self._listed_at = 0
        self._revisions: dict[int, int] = {}
        self._pending: set[int] = set()
        members.observers.append(self)

    def last(self, app: str, role: int, state: int) -> int:
        return max(self._listed_at, self._revisions.get(_slot(app, role, state), 0))

    def replace(self, old: Row[Member] | None, new: Row[Member] | None) -> None:
        members = (row.value for row in (old, new) if row)
        self._pending.update(_slot(one.app, one.role, one.state) for one in members)

    def note_event(self, revision: int) -> None:
        """Dates what has changed since the last call. A removed row has no revision of its own."""
        while self._pending:
            self._revisions[self._pending.pop()] = revision

    def note_list(self, revision: int) -> None:
        """Dates every list, since anything may have happened while there was no watch."""
        self._listed_at, self._revisions, self._pending = revision, {}, set()


def _slot(app: str, role: int, state: int) -> int:
    return hash((app, role, state)) % _SLOTS
