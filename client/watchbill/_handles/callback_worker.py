"""Calls one callback with one event after another, where it can hold up nothing else."""

import asyncio
import concurrent.futures
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable

from watchbill._results import Event
from watchbill._transport.connection import log

Callback = Callable[[Event], object]

_LONGEST_BACKLOG = 10_000


class CallbackWorker:
    """A daemon thread, so that a callback that hangs does not keep Python from exiting."""

    def __init__(self, callback: Callback, loop: asyncio.AbstractEventLoop | None) -> None:
        """What an async callback returns is awaited on `loop`, or else on the lane's own."""
        self.callback = callback
        self._loop = loop
        self._backlog: queue.SimpleQueue[tuple[Event, concurrent.futures.Future[None]] | None]
        self._backlog = queue.SimpleQueue()
        self._last: concurrent.futures.Future[None] | None = None
        self._has_overflowed = False
        threading.Thread(target=self._run, name="watchbill-callback", daemon=True).start()

    def send(self, event: Event) -> concurrent.futures.Future[None] | None:
        """Gives the end of the call, unless the callback is still busy with an earlier event."""
        if self._backlog.qsize() >= _LONGEST_BACKLOG:
            if not self._has_overflowed:
                log.warning(
                    "%r is %d events behind, and misses some", self.callback, _LONGEST_BACKLOG
                )
            self._has_overflowed = True
            return None
        is_behind = self._last is not None and not self._last.done()
        self._last = concurrent.futures.Future()
        self._last.set_running_or_notify_cancel()
        self._backlog.put((event, self._last))
        return None if is_behind else self._last

    def close(self) -> None:
        """It ends once it has worked off its backlog."""
        self._backlog.put(None)

    def _run(self) -> None:
        for event, called in iter(self._backlog.get, None):
            try:
                if inspect.isawaitable(outcome := self.callback(event)):
                    self._await(outcome)
            except BaseException:
                log.exception("%r failed on the event %s", self.callback, event.kind)
            called.set_result(None)

    def _await(self, outcome: Awaitable[object]) -> None:
        async def finish() -> None:
            await outcome

        if self._loop and not self._loop.is_closed():
            asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        else:
            asyncio.run(finish())
