"""Indexes the sessions whose public key is gone, as when their replica's lease expired."""

from typing import Any

from watchbill.v1.member_pb2 import Member
from watchbill_server.records.records_pb2 import SessionRecord
from watchbill_server.store.member_keys import group_of_key, member_key
from watchbill_server.store.tables import Index, Row, Table


class DetachedSessions:
    """Finds them by revision: a session and its public key are written in one transaction."""

    def __init__(
        self, sessions: Table[SessionRecord], members: Table[Member], by_key: Index[Member]
    ) -> None:
        self.groups: dict[tuple[str, int], dict[str, Row[SessionRecord]]] = {}
        """By app and role, then by member key."""
        self._sessions = sessions
        self._by_key = by_key
        sessions.observers.append(self)
        members.observers.append(self)

    def replace(self, old: Row[Any] | None, new: Row[Any] | None) -> None:
        for row in (old, new):
            if row:
                self._update(member_key(row.value) if isinstance(row.value, Member) else row.id)

    def _update(self, key: str) -> None:
        row, group = self._sessions.rows.get(key), group_of_key(key)
        if row and all(public.revision != row.revision for public in self._by_key[key].values()):
            self.groups.setdefault(group, {})[key] = row
        elif self.groups.get(group, {}).pop(key, None) and not self.groups[group]:
            del self.groups[group]
