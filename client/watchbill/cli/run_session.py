"""Keeps a registration true to its command, from the command's start to its exit."""

import asyncio
import contextlib
import signal
import time

from watchbill._errors import DisplacedError, WatchbillError
from watchbill._handles.registration import AsyncRegistration
from watchbill._shared.addresses import parse_address
from watchbill.cli.output.text import remark
from watchbill.cli.run_shim import STOP_GRACE, RunShim, passed_on_signals
from watchbill.runner import readiness
from watchbill.runner.process.spawn import Launch

# Many servers reload on SIGHUP or dump their stacks on SIGQUIT, and carry on.
_DRAINING_SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT})
_DRAINING_HEAD_START = 0.5
_QUIET_SECONDS = 3.0


def say(text: str) -> None:
    """The command shares standard error, and must not be disturbed if that is closed."""
    with contextlib.suppress(OSError):
        remark(f"watchbill: {text}")


async def attend(
    guard: RunShim, launch: Launch, registration: AsyncRegistration | None, check: str
) -> int:
    """Runs the command, and returns the exit status for `run`."""
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in passed_on_signals():
        loop.add_signal_handler(number, signals.put_nowait, number)
    guard.start(launch)
    exited = asyncio.Event()
    loop.add_reader(guard.line.fileno(), exited.set)
    member = _Member(registration, check, guard) if registration else None
    passing = asyncio.create_task(_pass_on(signals, guard, member))
    await exited.wait()
    loop.remove_reader(guard.line.fileno())
    status = guard.exit_status()
    passing.cancel()
    if member:
        await member.leave(status)
    guard.wait_for_leftovers()
    return 1 if member and member.is_displaced else status


class _Member:
    def __init__(self, registration: AsyncRegistration, check: str, guard: RunShim) -> None:
        self.is_displaced = False
        self._registration, self._guard = registration, guard
        self._is_draining = False
        self._has_passed_check = check == "started"
        self._marking = asyncio.create_task(self._mark_when_ready(check))
        self._watching = asyncio.create_task(self._watch_registration())

    async def drain(self) -> None:
        """Lets watchers hear first, unless the service is slow."""
        if not self._is_draining:
            self._is_draining = True
            self._marking.cancel()
            self._marking = asyncio.create_task(self._mark_draining())
            await asyncio.wait([self._marking], timeout=_DRAINING_HEAD_START)

    async def leave(self, status: int) -> None:
        self._marking.cancel()
        self._watching.cancel()
        await self._registration.close()
        if not (self._has_passed_check or self._is_draining or self.is_displaced):
            say(f"the command exited with status {status} before it was ready")

    async def _mark_when_ready(self, check: str) -> None:
        address, began, reported = parse_address(self._registration.address), time.monotonic(), ""
        while obstacle := await asyncio.to_thread(readiness.probe, check, address):
            waited = time.monotonic() - began
            if waited > _QUIET_SECONDS and obstacle != reported:
                reported = obstacle
                say(f"{readiness.awaited(check, address)}: {obstacle}")
            await asyncio.sleep(readiness.pause_after(waited))
        self._has_passed_check = True
        # The client goes on telling a service that is away, and other errors end the registration.
        with contextlib.suppress(WatchbillError):
            await self._registration.mark_ready()
            say(f"{address} is registered and ready")

    async def _mark_draining(self) -> None:
        with contextlib.suppress(WatchbillError):
            await self._registration.mark_draining()

    async def _watch_registration(self) -> None:
        address = self._registration.address
        try:
            await self._registration.wait()
        except DisplacedError:
            self.is_displaced = True
            say(f"displaced: another process has registered {address}; stopping the command")
            self._guard.send_signal(signal.SIGTERM)
            await asyncio.sleep(STOP_GRACE)
            self._guard.send_signal(signal.SIGKILL)
        except WatchbillError as error:
            say(f"{address} is no longer registered, and its command keeps running: {error}")


async def _pass_on(signals: asyncio.Queue[int], guard: RunShim, member: _Member | None) -> None:
    while True:
        number = await signals.get()
        if member and number in _DRAINING_SIGNALS:
            await member.drain()
        guard.send_signal(number)
