"""Reads an app's members from the cache. Does no I/O."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from watchbill.v1 import member_pb2 as pb
from watchbill_server.store.member_keys import member_key
from watchbill_server.store.notifier import Topic
from watchbill_server.store.state import State
from watchbill_server.store.tables import Row

ROLES = (pb.ROLE_SUPERVISOR, pb.ROLE_WORKER)
Roles = Iterable[pb.Role.ValueType]


class Selection(NamedTuple):
    """Some of an app's members. An empty template or state matches all."""

    app: str
    roles: tuple[pb.Role.ValueType, ...]
    template: str = ""
    state: pb.MemberState.ValueType = pb.MEMBER_STATE_UNSPECIFIED


def is_selected(state: State, selection: Selection, member: pb.Member) -> bool:
    """Whether a member of the selection's app and roles has its state and template too."""
    if selection.state and member.state != selection.state:
        return False
    record = state.nodes.get(member.node_id)
    return selection.template in ("", record.node.template if record else "")


def supervisor_addresses(state: State, app: str, *, include_starting: bool = False) -> list[str]:
    wanted = {pb.MEMBER_STATE_READY, *([pb.MEMBER_STATE_STARTING] if include_starting else [])}
    rows = state.members_by_group[app, pb.ROLE_SUPERVISOR].values()
    return sorted({row.value.address for row in rows if row.value.state in wanted})


def member_rows(state: State, app: str, roles: Roles) -> Iterator[Row[pb.Member]]:
    for role in roles:
        yield from state.members_by_group[app, role].values()


def member_at(state: State, key: str) -> pb.Member | None:
    """Returns the member with a member key. If outside clients wrote several, the latest."""
    rows = state.members_by_key[key].values()
    return max(rows, key=lambda row: (row.revision, row.id)).value if rows else None


def is_incomplete(state: State, app: str, roles: Roles) -> bool:
    """Whether members were dropped with their replica's lease, and may be on their way back."""
    return any(
        key not in state.members_by_key.groups
        for role in roles
        for key in state.detached_sessions.groups.get((app, role), ())
    )


def is_stale(state: State, app: str, roles: Roles) -> bool:
    """Whether the list may lack members, or holds nodes whose runners are silent in an outage."""
    silent = (row for role in roles for row in state.stale_nodes_by_group[app, role].values())
    return is_incomplete(state, app, roles) or any(row.value.node.address for row in silent)


def topics(state: State, app: str, roles: Roles) -> list[Topic]:
    indexes = (state.members_by_group, state.sessions_by_group, state.stale_nodes_by_group)
    return [index.topic((app, role)) for role in roles for index in indexes]


class View:
    """Remembers what one watcher was sent, so that a change costs the same in any size of app."""

    def __init__(self, state: State, selection: Selection) -> None:
        self._state = state
        self._selection = selection
        self._key_of_row: dict[str, str] = {}
        self._sent: dict[str, pb.Member] = {}

    @property
    def members(self) -> Collection[pb.Member]:
        return self._sent.values()

    def refresh(self, row_ids: Iterable[str]) -> tuple[list[pb.Member], list[pb.Member]]:
        """Gives the members that are new or different, and those that have left."""
        keys = set()
        for row_id in row_ids:
            if row_id in self._key_of_row:
                keys.add(self._key_of_row.pop(row_id))
            if member := self._state.members.get(row_id):
                self._key_of_row[row_id] = member_key(member)
                keys.add(member_key(member))
        changed, removed = [], []
        for key in sorted(keys):
            before, now = self._sent.pop(key, None), member_at(self._state, key)
            if now and is_selected(self._state, self._selection, now):
                self._sent[key] = now
                if now != before:
                    changed.append(now)
            elif before:
                removed.append(before)
        return changed, removed
