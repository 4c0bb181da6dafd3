"""Reads who is in an app. Nothing here does I/O."""

from collections.abc import Iterable, Iterator

from watchbill.v1 import member_pb2 as pb
from watchbill_server.store.member_keys import member_key
from watchbill_server.store.notifier import Topic
from watchbill_server.store.state import State
from watchbill_server.store.tables import Row

ROLES = (pb.ROLE_SUPERVISOR, pb.ROLE_WORKER)
Roles = Iterable[pb.Role.ValueType]


def supervisor_addresses(state: State, app: str, *, include_starting: bool = False) -> list[str]:
    wanted = {pb.MEMBER_STATE_READY, *([pb.MEMBER_STATE_STARTING] if include_starting else [])}
    rows = state.members_by_group[app, pb.ROLE_SUPERVISOR].values()
    return sorted({row.value.address for row in rows if row.value.state in wanted})


def member_rows(state: State, app: str, roles: Roles) -> Iterator[Row[pb.Member]]:
    for role in roles:
        yield from state.members_by_group[app, role].values()


def member_at(state: State, seat: str) -> pb.Member | None:
    """The member at a seat. Outside clients can write several keys for one, and the last counts."""
    rows = state.members_by_key[seat].values()
    return max(rows, key=lambda row: (row.revision, row.id)).value if rows else None


def is_incomplete(state: State, app: str, roles: Roles) -> bool:
    """Whether members were dropped with their replica's lease, and may be on their way back."""
    return any(
        seat not in state.members_by_key.groups
        for role in roles
        for seat in state.detached_sessions.groups.get((app, role), ())
    )


def is_stale(state: State, app: str, roles: Roles) -> bool:
    """Whether the list may lack members, or holds nodes whose runners are silent in an outage."""
    silent = (row for role in roles for row in state.stale_nodes_by_group[app, role].values())
    return is_incomplete(state, app, roles) or any(row.value.node.address for row in silent)


def topics(state: State, app: str, roles: Roles) -> list[Topic]:
    indexes = (state.members_by_group, state.sessions_by_group, state.stale_nodes_by_group)
    return [index.topic((app, role)) for role in roles for index in indexes]


class View:
    """What one watcher has been told, so that a change costs the same however many members stay."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._seat_of_key: dict[str, str] = {}
        self._told: dict[str, pb.Member] = {}

    def refresh(self, key_ids: Iterable[str]) -> tuple[list[pb.Member], list[pb.Member]]:
        """Gives the members that are new or different, and those that have left."""
        seats = set()
        for key_id in key_ids:
            if key_id in self._seat_of_key:
                seats.add(self._seat_of_key.pop(key_id))
            if member := self._state.members.get(key_id):
                self._seat_of_key[key_id] = member_key(member)
                seats.add(member_key(member))
        changed, removed = [], []
        for seat in sorted(seats):
            before, now = self._told.pop(seat, None), member_at(self._state, seat)
            if now:
                self._told[seat] = now
                if now != before:
                    changed.append(now)
            elif before:
                removed.append(before)
        return changed, removed
