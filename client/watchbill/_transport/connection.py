"""Makes calls, and repeats them on other replicas until they are served."""

import asyncio
import concurrent.futures
import contextlib
import logging
import math
import weakref
from collections.abc import AsyncGenerator, Coroutine, Iterator
from typing import Any, NamedTuple, TypeVar

import grpc
from google.protobuf.message import Message

from watchbill import _errors as errors
from watchbill._runtime import background
from watchbill._runtime.background import BackgroundTask, Closer, from_background, in_background
from watchbill._shared import address_space
from watchbill._transport.channels import Channels
from watchbill._transport.grpc_errors import stream_ended
from watchbill._transport.retry import Retries

log = logging.getLogger("watchbill")
T = TypeVar("T")

# The service answers a plain call, or gives up on its store, well within this.
_ATTEMPT_SECONDS = 15.0
_LARGEST_REQUEST = 2**20


class Connection:
    """Makes calls on the background loop for callers on any loop, and retries them."""

    def __init__(self, channels: Channels, wait_for_service: float, outage_timeout: float) -> None:
        if not (background.is_running() or address_space.economize()):
            raise errors.ConfigurationError(address_space.advice(), reason="ADDRESS_SPACE_LOW")
        self.channels = channels
        self.wait_for_service = wait_for_service
        self.outage_timeout = outage_timeout
        self._closers: set[Closer] = set()
        self._barriers: set[BackgroundTask[Any]] = set()
        weakref.finalize(self, _close_forgotten, channels).atexit = False

    def attach(self, close: Closer) -> None:
        """Registers `close` to run before the connection closes, or when Python exits."""
        self._closers.add(close)
        background.closers.add(close)

    def detach(self, close: Closer) -> None:
        self._closers.discard(close)
        background.closers.discard(close)

    def before_later_calls(self, work: Coroutine[Any, Any, T]) -> BackgroundTask[T]:
        """Starts `work` as a barrier that later calls wait for. `work` must make no `call`."""
        self._barriers.add(task := BackgroundTask(work))
        task.outcome.add_done_callback(lambda _: self._barriers.discard(task))
        return task

    def wait_for_barriers(self) -> None:
        concurrent.futures.wait([task.outcome for task in list(self._barriers)])

    def retries(self, outage_timeout: float | None = None) -> Retries:
        seconds = self.outage_timeout if outage_timeout is None else outage_timeout
        return Retries(self.channels, self.wait_for_service, seconds)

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
        self, request: Message, *, slow: bool = False, outage_timeout: float | None = None
    ) -> Any:
        """Makes a unary call. A `slow` one has no deadline: it may wait for a scheduler."""
        return await in_background(self._call(request, slow, outage_timeout))

    async def all_pages(self, request: Any, *, slow: bool = False) -> Any:
        """Calls a list RPC for every page, and returns the pages merged into one."""
        whole = page = await self.call(request, slow=slow)
        while page.next_page_token:
            request.page_token = page.next_page_token
            page = await self.call(request, slow=slow)
            whole.MergeFrom(page)
        return whole

    def stream(
        self, request: Message, *, endless: bool, outage_timeout: float | None = math.inf
    ) -> AsyncGenerator[Any, None]:
        """Yields each response, and Reconnected after a break. The caller may update `request`.

        Once an `endless` stream has begun, it outlasts any outage.
        """
        return from_background(self._stream(request, endless, outage_timeout))

    def stream_once(self, request: Message) -> AsyncGenerator[Any, None]:
        """Yields the responses of a call that is never retried, from the last good replica."""
        return from_background(self._stream_once(request))

    async def _stream_once(self, request: Message) -> AsyncGenerator[Any, None]:
        check_size(request)
        async with self.channels.best().open(request) as call:
            while (response := await call.read()) is not grpc.aio.EOF:
                yield response

    async def _call(self, request: Message, slow: bool, outage_timeout: float | None) -> Any:
        check_size(request)
        retries = self.retries(outage_timeout)
        for task in list(self._barriers):
            await task.ended()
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
        self, request: Message, endless: bool, outage_timeout: float | None
    ) -> AsyncGenerator[Any, None]:
        retries = self.retries(outage_timeout)
        while True:
            try:
                async with retries.channel().open(request) as call:
                    while (response := await call.read()) is not grpc.aio.EOF:
                        retries.succeeded()
                        if endless:
                            retries.outage_timeout = math.inf
                        yield response
                if not endless:
                    return
                raise stream_ended()
            except errors.WatchbillError as error:
                await retries.after(error)
            yield Reconnected(is_outage=retries.backoff.failures > 0)


def _close_forgotten(channels: Channels) -> None:
    if background.is_running() and not channels.is_closed:
        BackgroundTask(channels.close())


class Reconnected(NamedTuple):
    """Marks where a stream broke. `is_outage` is set once every replica has been tried."""

    is_outage: bool


@contextlib.contextmanager
def without_hiding(earlier: object) -> Iterator[None]:
    """Logs a WatchbillError of clean-up code, in place of raising it over an `earlier` error."""
    try:
        yield
    except errors.WatchbillError as error:
        if earlier is None:
            raise
        log.warning("%s", error)


def check_size(request: Message) -> None:
    if (size := request.ByteSize()) > _LARGEST_REQUEST:
        raise errors.InvalidArgumentError(
            f"the request is {size} bytes, over the limit of 1 MiB; shorten its command, env "
            "or labels",
            reason="LIMIT_EXCEEDED",
        )
