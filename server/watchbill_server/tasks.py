"""Small pieces of structured concurrency. TaskGroup would do, but needs Python 3.11."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from watchbill_server.errors import StoreError

log = logging.getLogger(__name__)
T = TypeVar("T")


class Tasks:
    """Background tasks that are cancelled, and waited for, when their owner's block ends."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def __aenter__(self) -> "Tasks":
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        if self._tasks:
            await asyncio.wait(self._tasks)


@contextlib.asynccontextmanager
async def running(*works: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    async with Tasks() as tasks:
        for work in works:
            tasks.start(work)
        yield


async def first_of(*works: Coroutine[Any, Any, T]) -> T:
    """Gives the outcome of whichever ends first, and cancels the others."""
    async with Tasks() as tasks:
        started = [tasks.start(work) for work in works]
        for task in started:
            task.add_done_callback(ignore_outcome)
        done, _ = await asyncio.wait(started, return_when=asyncio.FIRST_COMPLETED)
    return next(task for task in started if task in done).result()


def ignore_outcome(task: "asyncio.Future[Any]") -> None:
    """Keeps asyncio from logging the error of a task that nobody waits for any more."""
    if not task.cancelled():
        task.exception()


async def forever(step: Callable[[], Awaitable[object]], pause: float = 0) -> None:
    """Repeats a step of a background loop, which no error may end."""
    while True:
        try:
            await step()
        except StoreError as error:
            log.debug("%s: %s", step, error)
            await asyncio.sleep(0.2)
        except Exception:
            log.exception("A background step failed, and will be tried again")
            await asyncio.sleep(1)
        await asyncio.sleep(pause)


class Stopwatch:
    """Times conditions across the passes of a loop. One that a pass does not ask about restarts."""

    def __init__(self) -> None:
        self._now = 0.0
        self._before: dict[object, float] = {}
        self._since: dict[object, float] = {}

    def start_pass(self, now: float, healthy_since: float) -> None:
        """All timers restart after a lapse, even one that was slept through."""
        self._before = self._since if healthy_since <= self._now else {}
        self._now, self._since = now, {}

    def since(self, *condition: object) -> float:
        return self._since.setdefault(condition, self._before.get(condition, self._now))

    def elapsed(self, *condition: object) -> float:
        return self._now - self.since(*condition)
