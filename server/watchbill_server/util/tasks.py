"""Runs background tasks and loops, so that none can fail unnoticed."""

import asyncio
import contextlib
import logging
import math
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any

from watchbill._shared.tasks import first_of as first_of
from watchbill_server.errors import StoreError
from watchbill_server.telemetry import metrics, problems

if sys.version_info >= (3, 11):
    from asyncio import TaskGroup
else:
    from exceptiongroup import BaseExceptionGroup
    from taskgroup import TaskGroup

log = logging.getLogger(__name__)
Work = Coroutine[Any, Any, None]
Start = Callable[[Work], None]

_FAILING_AFTER = 3.0
"""Seconds of failures in a row after which a loop is reported."""
_FEWEST_FAILURES = 3
_LONGEST_FAILING_STEP = 90.0


@contextlib.asynccontextmanager
async def running(*works: Work) -> AsyncIterator[Start]:
    """Runs tasks until the block ends, and gives a function that starts more.

    If a task fails, the block is cancelled and raises that task's error.
    """
    tasks: set[asyncio.Task[None]] = set()
    is_over = False

    async def guarded(work: Work) -> None:
        try:
            await work
        except asyncio.CancelledError as error:
            # gRPC raises this for a cancelled call too, and a TaskGroup would not count it.
            if not is_over:
                raise RuntimeError(f"The task {work} was cancelled.") from error

    def start(work: Work) -> None:
        if is_over:
            work.close()
            return
        tasks.add(task := group.create_task(guarded(work)))
        task.add_done_callback(tasks.discard)
        task.add_done_callback(lambda _: work.close())

    try:
        async with TaskGroup() as group:
            try:
                for work in works:
                    start(work)
                yield start
            finally:
                is_over = True
                for task in tasks:
                    task.cancel()
    except BaseExceptionGroup as errors:
        error = errors.exceptions[0]
        raise error from error.__cause__


def ignore_outcome(task: "asyncio.Future[Any]") -> None:
    """Keeps asyncio from logging the error of a task that nobody waits for any more."""
    if not task.cancelled():
        task.exception()


async def forever(name: str, step: Callable[[], Awaitable[object]], pause: float = 0) -> None:
    """Repeats a loop's step whatever it raises, and reports the loop while it keeps failing.

    `name` is a label of the metrics, so it must not come from a caller.
    """
    errors = metrics.LOOP_ERRORS.labels(name)
    failures, first_failure, last_failure = 0, 0.0, -math.inf
    while True:
        try:
            await step()
        except Exception as error:
            errors.inc()
            is_bug, now = not isinstance(error, StoreError), time.monotonic()
            # A step that works may never return, so a long gap also ends a run of failures.
            if (gap := now - last_failure) > _LONGEST_FAILING_STEP:
                failures, first_failure = 0, now
                if is_bug:
                    log.exception("The loop %r failed, and will be tried again", name)
            failures, last_failure = failures + 1, now
            if failures >= _FEWEST_FAILURES and now >= first_failure + _FAILING_AFTER:
                message = f"See the log: {error!r}" if is_bug else str(error)
                problems.report(name, message, next_in=gap)
            await asyncio.sleep(1 if is_bug else 0.2)
        else:
            last_failure = -math.inf
            problems.clear(name)
        await asyncio.sleep(pause)
