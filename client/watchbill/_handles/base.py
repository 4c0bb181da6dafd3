"""Opens and closes the client's long-lived objects: registrations, holds and owned workers."""

import abc
import asyncio
import contextlib
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from watchbill._errors import ClosedError
from watchbill._runtime.background import has_stopped, in_background, shielded, wait_for
from watchbill._transport.connection import Connection, without_hiding

HandleT = TypeVar("HandleT", bound="Handle")


class Handle(abc.ABC):
    """An object that `await` or `async with` opens, and that closes with its client."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._opening: asyncio.Task[None] | None = None
        self._closing: asyncio.Task[None] | None = None

    def __await__(self: HandleT) -> Generator[Any, None, HandleT]:
        return self.__aenter__().__await__()

    async def __aenter__(self: HandleT) -> HandleT:
        try:
            await in_background(self._open_once())
        except BaseException as error:
            with without_hiding(error):
                await self.close()
            raise
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        with without_hiding(kind):
            await self.close()

    async def close(self) -> None:
        """Closes the handle. Closing twice does no harm."""
        if not has_stopped():
            await shielded(self._close_once())

    async def _open_once(self) -> None:
        if self._closing:
            raise ClosedError("this has been closed; make a new one")
        if not self._opening:
            self._connection.attach(self.close)
            self._opening = asyncio.create_task(self._open())
        await self._opening

    async def _close_once(self) -> None:
        if not self._closing:
            self._closing = asyncio.create_task(self._close())
            self._closing.add_done_callback(lambda _: self._connection.detach(self.close))
            await self._closing
        else:
            await asyncio.wait([self._closing])

    def _require_open(self) -> None:
        if self._closing:
            raise ClosedError("this has been closed; make a new one")
        if not self._opening:
            raise ClosedError("this is not open yet; await it, or use it in `async with`")

    @abc.abstractmethod
    async def _open(self) -> None:
        """Opens the handle, on the background loop."""

    @abc.abstractmethod
    async def _close(self) -> None:
        """Closes the handle, on the background loop, also if opening failed or never began."""


class Changes:
    """A condition variable for tasks on one event loop."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def announce(self, _: object = None) -> None:
        self._event.set()
        self._event = asyncio.Event()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Waits for the condition, and returns whether it came true in time."""
        with contextlib.suppress(asyncio.TimeoutError):
            if not condition():
                await wait_for(seconds, self._until(condition))
        return bool(condition())

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._event.wait()
