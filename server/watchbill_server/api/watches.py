"""The rhythm that every watch shares."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterable

from watchbill_server import limits
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.store.notices import Topic
from watchbill_server.store.presence import Presence
from watchbill_server.store.store import Store

Rounds = AsyncGenerator[set[str] | None, None]

_COALESCE = 0.05


class Watches:
    def __init__(self, store: Store, presence: Presence) -> None:
        self.count = 0
        self._store = store
        self._presence = presence

    @property
    def stale(self) -> bool:
        return not self._presence.healthy

    def follow(self, topics: Iterable[Topic]) -> "contextlib.aclosing[Rounds]":
        """Yields None for the snapshot, then each time the ids that have changed since.

        A change after a quiet spell goes out at once, and a burst is gathered into one.
        """
        return contextlib.aclosing(self._rounds(topics))

    async def _rounds(self, topics: Iterable[Topic]) -> Rounds:
        await self._store.sync()
        self.count += 1
        try:
            with self._store.state.notices.subscribe(self._presence, *topics) as changes:
                changes.most = limits.WATCH_BACKLOG
                yield None
                while True:
                    changed = await changes.next()
                    if changes.overflowed:
                        raise ServiceError(
                            Reason.WATCH_BEHIND,
                            f"The watch fell over {limits.WATCH_BACKLOG} changes behind. "
                            "Open a new one, and keep reading it.",
                        )
                    yield changed
                    await asyncio.sleep(_COALESCE)
        finally:
            self.count -= 1
