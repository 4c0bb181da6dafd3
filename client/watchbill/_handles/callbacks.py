"""`client.events`: calls a program's functions as things happen."""

import asyncio
import contextlib
import threading
import warnings
from collections.abc import Sequence

from watchbill import _errors as errors
from watchbill._convert import arguments
from watchbill._event_kinds import KINDS, doubt_about
from watchbill._handles.base import Changes
from watchbill._handles.callback_worker import Callback, CallbackWorker
from watchbill._operations import events
from watchbill._results import Event
from watchbill._runtime.background import BackgroundTask, in_background, wait_for
from watchbill._transport.connection import Connection, log
from watchbill.v1 import event_pb2

_TURN_SECONDS = 0.25
"""How long a callback has to itself. One that takes longer goes on beside the next."""
_FLUSH_SECONDS = 1.0
_RETRY_SECONDS = 1.0


class Dispatcher:
    """One watch for all of a client's callbacks, from when the first was added."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._lock = threading.Lock()
        # Replaced whole, never changed, since the background loop reads it.
        self._lanes: dict[str, list[CallbackWorker]] = {}
        self._errand: BackgroundTask[None] | None = None
        self._cursor = ""
        self._changes = Changes()

    def add(
        self, kind: str, callbacks: Sequence[Callback], loop: asyncio.AbstractEventLoop | None
    ) -> None:
        with self._lock:
            if self._errand is None or self._errand.outcome.done():
                self._connection.attach(self.close)
                self._errand = BackgroundTask(self._run(events.mark_now(self._connection)))
            for callback in callbacks:
                # One lane for all its kinds keeps a callback's events in order.
                known = (lane for lane in self._all_lanes() if lane.callback == callback)
                lane = next(known, None) or CallbackWorker(callback, loop)
                self._lanes = self._lanes | {kind: [*self._lanes.get(kind, ()), lane]}

    def clear(self, kind: str) -> None:
        with self._lock:
            before = self._all_lanes()
            self._lanes = {other: lanes for other, lanes in self._lanes.items() if other != kind}
            for lane in before - self._all_lanes():
                lane.close()

    async def flush(self) -> None:
        """Gives the callbacks a moment to hear of all that has happened so far."""
        if self._lanes:
            with contextlib.suppress(errors.WatchbillError, asyncio.TimeoutError):
                await in_background(wait_for(_FLUSH_SECONDS, self._catch_up()))

    async def close(self) -> None:
        await self.flush()
        self._connection.detach(self.close)
        if self._errand:
            self._errand.cancel()
            await self._errand.ended()
        for kind in self._lanes:
            self.clear(kind)

    def _all_lanes(self) -> set[CallbackWorker]:
        return {lane for lanes in self._lanes.values() for lane in lanes}

    async def _catch_up(self) -> None:
        goal = await events.newest_cursor(self._connection)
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
            start = events.mark_now(self._connection)

    async def _follow(self, cursor: str) -> None:
        request = event_pb2.WatchEventsRequest(after=cursor)
        async with contextlib.aclosing(events.pages(self._connection, request)) as pages:
            async for page in pages:
                for event in page:
                    await self._deliver(event)
                self._cursor = request.after
                self._changes.announce()

    async def _deliver(self, event: Event) -> None:
        for lane in self._lanes.get(event.kind, ()):
            if lane in self._lanes.get(event.kind, ()) and (called := lane.send(event)):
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
            self._connection.wait_for_precedents()

    def clear_callbacks_for_event(self, kind: str) -> None:
        """Removes every callback of a kind."""
        self._dispatcher.clear(checked_kind(kind))


def checked_kind(given: object) -> str:
    """Warns the caller's caller of a kind that looks mistyped."""
    kind = arguments.checked("kind", arguments.name, given)
    kind = kind.lower() if kind.lower() in KINDS else kind
    if doubt := doubt_about(kind):
        warnings.warn(doubt, stacklevel=3)
    return kind
