"""Implements `client.events`: watches events, and calls a program's callbacks with them."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import queue
import threading
import warnings
from collections.abc import Awaitable, Callable, Sequence

from watchbill import _errors as errors
from watchbill._convert import arguments
from watchbill._event_kinds import KINDS, typo_warning
from watchbill._handles.base import Changes
from watchbill._operations import watches
from watchbill._results import Event
from watchbill._runtime.background import BackgroundTask, in_background, wait_for
from watchbill._transport.connection import Connection, log
from watchbill.v1 import event_pb2

Callback = Callable[[Event], object]

_LONGEST_BACKLOG = 10_000
_TURN_SECONDS = 0.25
"""How long the dispatcher waits for a callback before it calls the next one too."""
_FLUSH_SECONDS = 1.0
_RETRY_SECONDS = 1.0


class CallbackWorker:
    """Calls one callback with each event, in a daemon thread so that a hang cannot block exit."""

    def __init__(self, callback: Callback, loop: asyncio.AbstractEventLoop | None) -> None:
        """Starts the thread. An async callback runs on `loop`, or else on a loop of its own."""
        self.callback = callback
        self._loop = loop
        self._backlog: queue.SimpleQueue[tuple[Event, concurrent.futures.Future[None]] | None]
        self._backlog = queue.SimpleQueue()
        self._last: concurrent.futures.Future[None] | None = None
        self._has_overflowed = False
        threading.Thread(target=self._run, name="watchbill-callback", daemon=True).start()

    def send(self, event: Event) -> concurrent.futures.Future[None] | None:
        """Queues an event. Returns the call's future, or None if the callback is behind."""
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
        """Stops the thread once the backlog is empty."""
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


class Dispatcher:
    """Runs one event watch for a client, and hands each event to its CallbackWorkers."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        # Replaced whole, never changed, since the background loop reads it.
        self._workers: dict[str, list[CallbackWorker]] = {}
        self._watcher: BackgroundTask[None] | None = None
        self._cursor = ""
        self._changes = Changes()

    def add(
        self, kind: str, callbacks: Sequence[Callback], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        with self._lock:
            if self._watcher is None or self._watcher.outcome.done():
                self._connection.attach(self.close)
                self._watcher = BackgroundTask(self._run(watches.mark_now(self._connection)))
            for callback in callbacks:
                # One worker for all its kinds keeps a callback's events in order.
                known = (worker for worker in self._all_workers() if worker.callback == callback)
                worker = next(known, None) or CallbackWorker(callback, loop)
                self._workers = self._workers | {kind: [*self._workers.get(kind, ()), worker]}

    def clear(self, kind: str) -> None:
        with self._lock:
            before = self._all_workers()
            self._workers = {key: each for key, each in self._workers.items() if key != kind}
            for worker in before - self._all_workers():
                worker.close()

    async def flush(self) -> None:
        """Waits briefly until the callbacks have been given every event so far."""
        if self._workers:
            with contextlib.suppress(errors.WatchbillError, asyncio.TimeoutError):
                await in_background(wait_for(_FLUSH_SECONDS, self._catch_up()))

    async def close(self) -> None:
        await self.flush()
        self._connection.detach(self.close)
        if self._watcher:
            self._watcher.cancel()
            await self._watcher.ended()
        for kind in self._workers:
            self.clear(kind)

    def _all_workers(self) -> set[CallbackWorker]:
        return {worker for workers in self._workers.values() for worker in workers}

    async def _catch_up(self) -> None:
        goal = await watches.newest_cursor(self._connection)
        await self._changes.until(lambda: self._cursor >= goal)

    async def _run(self, start: BackgroundTask[str]) -> None:
        while True:
            try:
                await start.ended()
                await self._follow(start.outcome.result())
            except errors.UnavailableError:
                await asyncio.sleep(_RETRY_SECONDS)
            except errors.CursorExpiredError as error:
                log.warning("callbacks have missed some events, and go on from now: %s", error)
            except errors.WatchbillError as error:
                log.warning("callbacks get no more events: %s", error)
                return
            start = watches.mark_now(self._connection)

    async def _follow(self, cursor: str) -> None:
        request = event_pb2.WatchEventsRequest(after=cursor)
        async with contextlib.aclosing(watches.event_pages(self._connection, request)) as pages:
            async for page in pages:
                for event in page:
                    await self._deliver(event)
                self._cursor = request.after
                self._changes.announce()

    async def _deliver(self, event: Event) -> None:
        for worker in self._workers.get(event.kind, ()):
            if worker in self._workers.get(event.kind, ()) and (called := worker.send(event)):
                await asyncio.wait([asyncio.wrap_future(called)], timeout=_TURN_SECONDS)


class Events:
    """Callbacks for the events of every app that the client's token may read.

    Each runs in a thread of its own, so one that raises or hangs holds up no other. An async one
    that was added through an AsyncClient runs on the loop that added it.
    """

    def __init__(self, dispatcher: Dispatcher, connection: Connection, *, blocking: bool) -> None:
        self._dispatcher = dispatcher
        self._connection = connection
        self._blocking = blocking

    def add_callback_handler(self, kind: str, callback: Callback | Sequence[Callback]) -> None:
        """Has a callback, or each of a list in turn, called with every later event of a kind."""
        callbacks = list(callback) if isinstance(callback, list | tuple) else [callback]
        if not all(map(callable, callbacks)):
            raise errors.InvalidArgumentError(
                "callback: give a function that takes the event, or a list of them"
            )
        loop = None
        if not self._blocking:
            with contextlib.suppress(RuntimeError):
                loop = asyncio.get_running_loop()
        self._dispatcher.add(checked_kind(kind), callbacks, loop)  # type: ignore[arg-type]
        if self._blocking:
            self._connection.wait_for_barriers()

    def clear_callbacks_for_event(self, kind: str) -> None:
        """Removes every callback of a kind."""
        self._dispatcher.clear(checked_kind(kind))


def checked_kind(given: object) -> str:
    """Returns a valid kind, and warns the client's caller if it looks mistyped."""
    kind = arguments.checked("kind", arguments.name, given)
    kind = kind.lower() if kind.lower() in KINDS else kind
    if warning := typo_warning(kind):
        warnings.warn(warning, stacklevel=3)
    return kind
