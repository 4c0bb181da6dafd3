"""Makes calls, and repeats them on other replicas until they are served."""

import asyncio
import concurrent.futures
import contextlib
import logging
import math
import random
import time
import weakref
from collections.abc import AsyncGenerator, Coroutine, Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from watchbill import _errors as errors
from watchbill._runtime import background
from watchbill._runtime.background import BackgroundTask, Closer, from_background, in_background
from watchbill._shared import address_space
from watchbill._transport.channels import Channel, Channels, closed_error

log = logging.getLogger("watchbill")
T = TypeVar("T")

# The service answers a plain call, or gives up on its store, well within this.
_ATTEMPT_SECONDS = 15.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
_LARGEST_REQUEST = 2**20


class Connection:
    """Its calls may be awaited on any loop."""

    def __init__(self, channels: Channels, wait_for_service: float, outage_timeout: float) -> None:
        if not (background.is_running() or address_space.economize()):
            raise errors.ConfigurationError(address_space.advice(), reason="ADDRESS_SPACE_LOW")
        self.channels = channels
        self.wait_for_service = wait_for_service
        self.outage_timeout = outage_timeout
        self._closers: set[Closer] = set()
        self._precedents: set[BackgroundTask[Any]] = set()
        weakref.finalize(self, _close_forgotten, channels).atexit = False

    def attach(self, close: Closer) -> None:
        """Has something closed before the connection is, at the latest when Python exits."""
        self._closers.add(close)
        background.closers.add(close)

    def detach(self, close: Closer) -> None:
        self._closers.discard(close)
        background.closers.discard(close)

    def before_later_calls(self, work: Coroutine[Any, Any, T]) -> BackgroundTask[T]:
        """Starts `work`, which must make no `call` itself. Every call waits for its end."""
        self._precedents.add(errand := BackgroundTask(work))
        errand.outcome.add_done_callback(lambda _: self._precedents.discard(errand))
        return errand

    def wait_for_precedents(self) -> None:
        concurrent.futures.wait([errand.outcome for errand in list(self._precedents)])

    async def close(self) -> None:
        if background.is_running():
            await background.shielded(self._close())
        self.channels.is_closed = True

    async def _close(self) -> None:
        closing = [close() for close in self._closers]
        outcomes = await asyncio.gather(*closing, return_exceptions=True)
        await self.channels.close()
        for outcome in outcomes:
            if outcome is not None:
                raise outcome

    async def call(
        self, request: Message, *, slow: bool = False, patience: float | None = None
    ) -> Any:
        """A `slow` call may wait for nodes or a scheduler. `patience` replaces `outage_timeout`."""
        return await in_background(self._call(request, slow, patience))

    async def all_pages(self, request: Any, *, slow: bool = False) -> Any:
        """Returns the pages merged into one."""
        whole = page = await self.call(request, slow=slow)
        while page.next_page_token:
            request.page_token = page.next_page_token
            page = await self.call(request, slow=slow)
            whole.MergeFrom(page)
        return whole

    def stream(
        self, request: Message, *, endless: bool, patience: float | None = math.inf
    ) -> AsyncGenerator[Any, None]:
        """Yields each response, and a Gap where the stream broke. The caller may update `request`.

        Once an `endless` stream has begun, it outlasts any outage.
        """
        return from_background(self._stream(request, endless, patience))

    def stream_once(self, request: Message) -> AsyncGenerator[Any, None]:
        """For a call that must not be repeated. It goes to the replica that last served one."""
        return from_background(self._stream_once(request))

    async def _stream_once(self, request: Message) -> AsyncGenerator[Any, None]:
        check_size(request)
        async with self.channels.best().open(request) as call:
            while (response := await call.read()) is not grpc.aio.EOF:
                yield response

    async def _call(self, request: Message, slow: bool, patience: float | None) -> Any:
        check_size(request)
        retries = Retries(self, patience)
        for errand in list(self._precedents):
            await errand.ended()
        while True:
            try:
                async with retries.channel().open(
                    request, None if slow else _ATTEMPT_SECONDS
                ) as call:
                    return await call
            except errors.WatchbillError as error:
                await retries.after(error)
                # A call that waits for nodes may have been recorded, so it has to be rejoined.
                retries.is_resuming |= slow and self.channels.have_connected

    async def _stream(
        self, request: Message, endless: bool, patience: float | None
    ) -> AsyncGenerator[Any, None]:
        retries = Retries(self, patience)
        while True:
            try:
                async with retries.channel().open(request) as call:
                    while (response := await call.read()) is not grpc.aio.EOF:
                        retries.succeeded()
                        if endless:
                            retries.patience = math.inf
                        yield response
                if not endless:
                    return
                raise stream_ended()
            except errors.WatchbillError as error:
                await retries.after(error)
            yield Reconnected(is_outage=retries.rounds > 0)


def _close_forgotten(channels: Channels) -> None:
    if background.is_running() and not channels.is_closed:
        BackgroundTask(channels.close())


class Reconnected:
    """Where a stream broke. It is an outage once every replica has been tried."""

    def __init__(self, *, is_outage: bool) -> None:
        self.is_outage = is_outage


class Retries:
    """Decides, after each failure of one call or stream, whether and when to try again."""

    def __init__(self, connection: Connection, patience: float | None) -> None:
        self.rounds = 0
        self.is_resuming = False
        self._connection = connection
        self._channels = connection.channels
        self.patience = connection.outage_timeout if patience is None else patience
        self._channel: Channel | None = None
        self._faults: list[errors.WatchbillError] = []
        self._was_served = self._has_begun = False
        self._began = self._failing_since = time.monotonic()
        self._last_break = -math.inf

    def channel(self) -> Channel:
        self._channel = self._channels.best()
        return self._channel

    def succeeded(self) -> None:
        self.rounds, self._faults = 0, []
        self.is_resuming = self._was_served = self._has_begun = True

    async def after(self, error: errors.WatchbillError) -> None:
        """Returns when it is time to try again, or raises."""
        if self._channels.is_closed:
            raise closed_error() from None
        if isinstance(error, errors.AuthenticationError) and await self._channels.refresh():
            return
        if not self._may_pass(error):
            raise error
        log.debug("trying again: %s", error)
        if self._channel is not None:
            self._channels.demote(self._channel)
        now = time.monotonic()
        if not self.rounds and not self._faults:
            self._failing_since = now
        was_served, self._was_served = self._was_served, False
        if was_served and error.reason != "NO_ANSWER":
            # A broken stream is opened again at once, unless it keeps breaking.
            if now - self._last_break < _FIRST_PAUSE:
                await asyncio.sleep(_FIRST_PAUSE)
            self._last_break = time.monotonic()
            return
        self._faults.append(error)
        if len(self._faults) >= self._channels.count:
            await self._end_round()

    def _may_pass(self, error: errors.WatchbillError) -> bool:
        if isinstance(error, errors.ResourceExhaustedError):
            # A full store has recorded no request, but a hold that has begun must outlast it.
            return self._has_begun if error.reason == "STORE_FULL" else self.is_resuming
        # The client is open, so a ClosedError is about a channel that has just been replaced.
        return isinstance(
            error, errors.UnavailableError | errors.ConfigurationError | errors.ClosedError
        )

    async def _end_round(self) -> None:
        faults, self._faults = self._faults, []
        if self._channels.have_connected:
            deadline = self._failing_since + self.patience
        elif all(isinstance(fault, errors.ConfigurationError) for fault in faults):
            deadline = -math.inf
        else:
            deadline = self._began + self._connection.wait_for_service
        if (left := deadline - time.monotonic()) <= 0:
            if await self._channels.refresh():
                return
            await self._channels.rest()
            raise _most_telling(faults)
        pause = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2 ** min(self.rounds, 10))
        self.rounds += 1
        await asyncio.sleep(min(left, pause * random.uniform(0.5, 1)))
        await self._channels.refresh()


def _most_telling(faults: list[errors.WatchbillError]) -> errors.WatchbillError:
    """A replica that answered says more than one that is not running."""
    fault = min(faults, key=lambda each: each.reason in ("NOT_RUNNING", "NO_ANSWER"))
    if len(faults) > 1:
        add_to_message(fault, f"None of the {len(faults)} replicas could serve the call")
    return fault


def add_to_message(error: errors.WatchbillError, sentence: str) -> None:
    error.args = (f"{str(error).rstrip('.')}. {sentence}",)


@contextlib.contextmanager
def without_hiding(earlier: object) -> Iterator[None]:
    """For cleaning up. If an `earlier` exception is under way, a failure is only logged."""
    try:
        yield
    except errors.WatchbillError as error:
        if earlier is None:
            raise
        log.warning("%s", error)


def stream_ended() -> errors.UnavailableError:
    return errors.UnavailableError(
        "the service ended the stream; check that it is running", reason="CONNECTION_LOST"
    )


def check_size(request: Message) -> None:
    if (size := request.ByteSize()) > _LARGEST_REQUEST:
        raise errors.InvalidArgumentError(
            f"the request is {size} bytes, over the limit of 1 MiB; shorten its command, env "
            "or labels",
            reason="LIMIT_EXCEEDED",
        )
