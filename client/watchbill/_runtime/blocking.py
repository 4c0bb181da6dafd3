"""Waits in an ordinary thread for work on the background loop."""

from __future__ import annotations

import asyncio
import concurrent.futures
import functools
import queue
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

from watchbill._runtime.background import BackgroundTask, has_stopped, stop, take_one

if TYPE_CHECKING:
    from typing_extensions import Self

T = TypeVar("T")


def block_on(function: Callable[..., Coroutine[Any, Any, T]], /, *args: Any, **kwargs: Any) -> T:
    """Runs `function` on the background loop and waits. Ctrl-C cancels it and awaits clean-up.

    A second Ctrl-C stops that wait. `on_change` runs in this thread, and may block or make calls.
    """
    inbox: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def deliver(value: object, delivered: concurrent.futures.Future[None]) -> None:
        awaited = delivered.set_running_or_notify_cancel()
        on_change(value)
        if awaited:
            delivered.set_result(None)

    async def post(value: object) -> None:
        delivered: concurrent.futures.Future[None] = concurrent.futures.Future()
        inbox.put(functools.partial(deliver, value, delivered))
        await asyncio.wrap_future(delivered)

    on_change: Any = kwargs.get("on_change")
    if on_change is not None:
        kwargs["on_change"] = post
    task = BackgroundTask(function(*args, **kwargs))
    try:
        task.outcome.add_done_callback(lambda _: inbox.put(None))
        while delivery := inbox.get():
            delivery()
    except BaseException:
        task.cancel()
        task.outcome.exception()
        raise
    return task.outcome.result()


class Stream(Iterator[T]):
    """An iterator over a watch or a log, and a context manager that closes it."""

    def __init__(self, items: AsyncGenerator[T, None]) -> None:
        self._items = items
        self._reading: asyncio.Task[list[T]] | None = None

    def __next__(self) -> T:
        for item in block_on(self._read):
            return item
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the iteration, also for another thread that is waiting in it."""
        if not has_stopped():
            block_on(self._close)

    async def _read(self) -> list[T]:
        # A read that Ctrl-C interrupted goes on, so that the next one loses nothing.
        reading = self._reading = self._reading or asyncio.create_task(take_one(self._items))
        reading.add_done_callback(lambda _: reading.cancelled() or reading.exception())
        await asyncio.wait([reading])
        self._reading = None
        return [] if reading.cancelled() else reading.result()

    async def _close(self) -> None:
        if self._reading:
            await stop(self._reading)
        await self._items.aclose()
