"""Which sessions have lost their public key, so that finding them takes no pass over the rest."""

from typing import Any

from watchbill.v1.member_pb2 import Member
from watchbill_server.records.records_pb2 import SessionRecord
from watchbill_server.store.member_keys import group_of_key, member_key
from watchbill_server.store.tables import Index, Row, Table


class DetachedSessions:
    """A session and its key are written together, so they have one revision while both last."""

    def __init__(
        self, sessions: Table[SessionRecord], members: Table[Member], by_seat: Index[Member]
    ) -> None:
        self.groups: dict[tuple[str, int], dict[str, Row[SessionRecord]]] = {}
        """By app and role, then by seat."""
        self._sessions = sessions
        self._by_seat = by_seat
        sessions.observers.append(self)
        members.observers.append(self)

    def replace(self, old: Row[Any] | None, new: Row[Any] | None) -> None:
        for row in (old, new):
            if row:
                self._review(member_key(row.value) if isinstance(row.value, Member) else row.id)

    def _review(self, seat: str) -> None:
        row, group = self._sessions.rows.get(seat), group_of_key(seat)
        if row and all(key.revision != row.revision for key in self._by_seat[seat].values()):
            self.groups.setdefault(group, {})[seat] = row
        elif self.groups.get(group, {}).pop(seat, None) and not self.groups[group]:
            del self.groups[group]
