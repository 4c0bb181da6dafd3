"""Paces every watch: a snapshot first, then changes coalesced into rounds."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Hashable, Iterable
from typing import NamedTuple

from watchbill_server import limits
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.store.notifier import Subscription, Topic
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.util.tasks import forever

Rounds = AsyncGenerator[set[str] | None, None]

_COALESCE = 0.05
_LEAST_PAUSE = 0.01
_BURST_GAP = 0.02
"""Seconds without a change, after which a burst is taken to be over."""
_SEND_SECONDS = 0.0001
"""About what one message to one watcher costs."""
_PAUSE_PER_BYTE = 1e-6


class Reading(NamedTuple):
    content: bytes
    """A watcher is sent the message only if this differs from the last that it was sent."""
    message: bytes


def _pauses(watchers: int, size: int) -> tuple[float, float]:
    """Returns the longest pause before a round of messages of this size, and the one after it.

    Merging for as long as the round takes lets a burst go out in one, and leaves half of the
    replica's time for other work. A long list also takes long to read, however few watch it.
    """
    sending = watchers * _SEND_SECONDS
    before = min(sending, _COALESCE)
    return before, max(sending - before, min(size * _PAUSE_PER_BYTE, _COALESCE), _LEAST_PAUSE)


class _Feed:
    """Reads the cache once a round, for all watchers of one name."""

    def __init__(self, changes: Subscription, read: Callable[[], Reading]) -> None:
        self.watchers = 0
        self.latest = Reading(b"", b"")
        self.superseded = asyncio.Event()
        self._changes = changes
        self._read = read
        self._task = asyncio.create_task(forever("watches", self._round))

    def close(self) -> None:
        with self._changes:
            self._task.cancel()

    async def _round(self) -> None:
        await self._changes.next()
        before, after = _pauses(self.watchers, len(self.latest.message))
        due = time.monotonic() + before
        while (left := due - time.monotonic()) > 0:
            if not await self._changes.next(timeout=min(left, _BURST_GAP)):
                break
        self.latest = self._read()
        self.superseded.set()
        self.superseded = asyncio.Event()
        await asyncio.sleep(after)


class Watches:
    def __init__(self, store: Store, replica_lease: ReplicaLease) -> None:
        self.count = 0
        self._store = store
        self._replica_lease = replica_lease
        self._feeds: dict[Hashable, _Feed] = {}

    @property
    def stale(self) -> bool:
        return not self._replica_lease.healthy

    def follow(self, topics: Iterable[Topic]) -> "contextlib.aclosing[Rounds]":
        """Yields None for the snapshot, then each time the ids that have changed since.

        A change after a quiet spell goes out at once, and a burst is gathered into one.
        """
        return contextlib.aclosing(self._rounds(topics))

    async def share(
        self, name: Hashable, topics: Iterable[Topic], read: Callable[[], Reading]
    ) -> AsyncGenerator[bytes, None]:
        """Yields encoded responses, round by round, which all watchers of one name share."""
        await self._store.sync()
        if name not in self._feeds:
            changes = self._store.state.notifier.subscribe(self._replica_lease, *topics)
            self._feeds[name] = _Feed(changes, read)
        feed = self._feeds[name]
        feed.watchers += 1
        self.count += 1
        try:
            # The feed may be a round behind, and the first message has to be current.
            sent, reading = None, read()
            while True:
                superseded = feed.superseded
                if reading.content != sent:
                    sent = reading.content
                    yield reading.message
                await superseded.wait()
                reading = feed.latest
        finally:
            self.count -= 1
            feed.watchers -= 1
            if not feed.watchers:
                self._feeds.pop(name).close()

    async def _rounds(self, topics: Iterable[Topic]) -> Rounds:
        await self._store.sync()
        self.count += 1
        try:
            with self._store.state.notifier.subscribe(self._replica_lease, *topics) as changes:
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
