"""Follows a selection of an app's members, for WatchMembers, xDS and HTTP's blocking queries."""

from collections.abc import AsyncGenerator, Collection
from typing import NamedTuple

from watchbill.v1.member_pb2 import Member
from watchbill_server.api.watches import Watches
from watchbill_server.membership import queries
from watchbill_server.store.state import State


class Update(NamedTuple):
    members: Collection[Member]
    """All that are selected now. It is not a copy, and changes with the next update."""
    changed: list[Member]
    removed: list[Member]
    snapshot: bool
    revision: int
    stale: bool


async def follow_members(
    state: State, watches: Watches, selection: queries.Selection
) -> AsyncGenerator[Update, None]:
    """Yields a snapshot, then an update whenever the members or their staleness change."""
    app, roles = selection.app, selection.roles
    view, was_stale = queries.View(state, selection), False
    async with watches.follow(queries.topics(state, app, roles)) as rounds:
        async for row_ids in rounds:
            snapshot = row_ids is None
            if row_ids is None:
                row_ids = {row.id for row in queries.member_rows(state, app, roles)}
            changed, removed = view.refresh(row_ids)
            stale = watches.stale or queries.is_stale(state, app, roles)
            if snapshot or changed or removed or stale != was_stale:
                was_stale = stale
                yield Update(view.members, changed, removed, snapshot, state.revision, stale)
