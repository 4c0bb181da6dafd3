"""Runs all of a process's gRPC traffic on one background event loop.

Heartbeats go on there while a caller's own loop is blocked, and grpc.aio, which copes badly with
several loops, sees only this one.
"""

import asyncio
import atexit
import concurrent.futures
import contextlib
import os
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine
from typing import Any, Generic, TypeVar

import grpc

from watchbill._errors import ClosedError, FailedPreconditionError, WatchbillError

T = TypeVar("T")
Closer = Callable[[], Coroutine[Any, Any, None]]

_EXIT_SECONDS = 3.0
_FORK_SUPPORT = "GRPC_ENABLE_FORK_SUPPORT"

# What to close if the interpreter exits first.
closers: set[Closer] = set()

_lock = threading.RLock()
_loop: asyncio.AbstractEventLoop | None = None
_thread: threading.Thread | None = None
_tasks: set[asyncio.Task[Any]] = set()
_pid = 0


class BackgroundTask(Generic[T]):
    """Runs a coroutine on the background loop. `outcome` is set after its clean-up."""

    def __init__(self, work: Coroutine[Any, Any, T]) -> None:
        self.outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        self.outcome.set_running_or_notify_cancel()
        try:
            self._loop = _started_loop()
        except BaseException:
            work.close()
            raise
        self._loop.call_soon_threadsafe(self._start, work)

    def cancel(self) -> None:
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())

    async def ended(self) -> None:
        """Waits, on any loop, for the task to end. Cancelling the wait leaves the task running."""
        loop, event = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The waiter's loop has closed.
                loop.call_soon_threadsafe(event.set)

        self.outcome.add_done_callback(wake)
        await event.wait()

    def _start(self, work: Coroutine[Any, Any, T]) -> None:
        self._task = self._loop.create_task(work)
        _tasks.add(self._task)
        self._task.add_done_callback(self._finish)

    def _finish(self, task: asyncio.Task[T]) -> None:
        _tasks.discard(task)
        if task.cancelled():
            self.outcome.set_exception(ClosedError("the call was stopped before it finished"))
        elif (error := task.exception()) is not None:
            if isinstance(error, WatchbillError):
                # These frames tell the caller nothing, and would keep a closed channel dialling.
                error.__traceback__ = error.__context__ = None
            self.outcome.set_exception(error)
        else:
            self.outcome.set_result(task.result())


async def in_background(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` on the background loop. Cancelling the caller cancels and awaits `work`."""
    if threading.current_thread() is _thread and os.getpid() == _pid:
        return await work
    task = BackgroundTask(work)
    try:
        await task.ended()
    except asyncio.CancelledError:
        task.cancel()
        await task.ended()
        raise
    return task.outcome.result()


async def shielded(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work` on the background loop, to its end even if the caller is cancelled."""
    task = BackgroundTask(work)
    await task.ended()
    return task.outcome.result()


async def from_background(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Iterates `items` on the background loop, one at a time, so that no queue builds up."""
    try:
        while taken := await in_background(take_one(items)):
            yield taken[0]
    finally:
        if is_running():
            await in_background(finish(items))


async def take_one(items: AsyncGenerator[T, None]) -> list[T]:
    """Returns the next item in a list, or an empty list at the end."""
    async for item in items:
        return [item]
    return []


async def finish(items: AsyncGenerator[Any, None]) -> None:
    await items.aclose()


async def wait_for(seconds: float | None, work: Coroutine[Any, Any, T]) -> T:
    """Awaits `work` with a timeout. Before 3.12, asyncio.wait_for may swallow a cancellation."""
    task = asyncio.ensure_future(work)
    try:
        finished, _ = await asyncio.wait([task], timeout=seconds)
    finally:
        await stop(task)
    if not finished and task.cancelled():
        raise asyncio.TimeoutError
    return task.result()


async def stop(task: asyncio.Future[Any]) -> None:
    """Cancels a task and waits for it. Its error, if any, counts as seen."""
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    if task.cancel():
        await asyncio.wait([task])


def is_running() -> bool:
    return _thread is not None and _thread.is_alive() and os.getpid() == _pid


def has_stopped() -> bool:
    """Returns whether the loop has stopped: once Python is exiting, and in a forked child."""
    return _thread is not None and not is_running()


def _started_loop() -> asyncio.AbstractEventLoop:
    global _loop, _thread, _pid
    if _pid and os.getpid() != _pid:
        raise FailedPreconditionError(
            "this process was forked from one that had used watchbill, and gRPC does not survive "
            "a fork; start it with multiprocessing's 'spawn' or 'forkserver' method",
            reason="FORKED",
        )
    with _lock:
        if _loop is None:
            _disarm_fork_handlers()
            _loop, _pid = asyncio.SelectorEventLoop(), os.getpid()
            _loop.set_exception_handler(_report)
            _thread = threading.Thread(target=_loop.run_forever, name="watchbill", daemon=True)
            _thread.start()
    if has_stopped():
        raise ClosedError("the interpreter is exiting, and watchbill's clients have been closed")
    return _loop


def _disarm_fork_handlers() -> None:
    """Turns off gRPC's fork handlers, which crash some children forked beside a running loop.

    gRPC reads this variable once, when it first starts. Children should not inherit it.
    """
    if _FORK_SUPPORT not in os.environ:
        os.environ[_FORK_SUPPORT] = "0"
        try:
            grpc.insecure_channel("dns:///localhost").close()  # Never dialled.
        finally:
            del os.environ[_FORK_SUPPORT]


def _report(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # Where the program runs grpc.aio on a loop of its own, both loops race for one wake-up byte.
    if not isinstance(context.get("exception"), BlockingIOError):
        loop.default_exception_handler(context)


async def _close_all() -> None:
    with contextlib.suppress(asyncio.TimeoutError):
        await wait_for(_EXIT_SECONDS, _run_closers())


async def _run_closers() -> None:
    await asyncio.gather(*(close() for close in list(closers)), return_exceptions=True)


# Registered on import, so that it runs after the exit handlers of whoever imported this.
@atexit.register
def _shut_down() -> None:
    if _loop is None or _thread is None or not is_running():
        return
    with contextlib.suppress(KeyboardInterrupt):
        concurrent.futures.wait([BackgroundTask(_close_all()).outcome], _EXIT_SECONDS + 1)
    _loop.call_soon_threadsafe(_loop.stop)
    _thread.join(1)
