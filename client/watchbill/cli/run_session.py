"""Runs `watchbill run`'s command, and keeps its registration in step with it until it exits."""

import asyncio
import contextlib
import signal
import time

from watchbill._errors import DisplacedError, WatchbillError
from watchbill._handles.registration import AsyncRegistration
from watchbill._shared.addresses import parse_address
from watchbill.cli.output.text import remark
from watchbill.cli.run_shim import RunShim, forwarded_signals
from watchbill.runner import readiness
from watchbill.runner.process.spawn import STOP_GRACE, Launch

# Many servers reload on SIGHUP or dump their stacks on SIGQUIT, and carry on.
_DRAINING_SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT})
_DRAINING_HEAD_START = 0.5
_QUIET_SECONDS = 3.0


def say(text: str) -> None:
    """Prints a remark, marked as ours since the command shares standard error."""
    remark(f"watchbill: {text}")


async def supervise(
    shim: RunShim, launch: Launch, registration: AsyncRegistration | None, check: str
) -> int:
    """Runs the command, and returns the exit status for `run`."""
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in forwarded_signals():
        loop.add_signal_handler(number, signals.put_nowait, number)
    shim.start(launch)
    exited = asyncio.Event()
    loop.add_reader(shim.ipc.fileno(), exited.set)
    member = _Member(registration, check, shim) if registration else None
    forwarding = asyncio.create_task(_forward(signals, shim, member))
    await exited.wait()
    loop.remove_reader(shim.ipc.fileno())
    status = shim.exit_status()
    forwarding.cancel()
    if member:
        await member.leave(status)
    shim.wait_for_leftovers()
    return 1 if member and member.is_displaced else status


class _Member:
    """Marks the registration ready or draining, and stops the command if it is displaced."""

    def __init__(self, registration: AsyncRegistration, check: str, shim: RunShim) -> None:
        self.is_displaced = False
        self._registration, self._shim = registration, shim
        self._is_draining = False
        self._has_passed_check = check == "started"
        self._marking = asyncio.create_task(self._mark_when_ready(check))
        self._watching = asyncio.create_task(self._watch_registration())

    async def drain(self) -> None:
        """Marks the member draining, and waits briefly so that watchers see that first."""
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
        while failure := await asyncio.to_thread(readiness.probe, check, address):
            waited = time.monotonic() - began
            if waited > _QUIET_SECONDS and failure != reported:
                reported = failure
                say(f"{readiness.awaited(check, address)}: {failure}")
            await asyncio.sleep(readiness.pause_after(waited))
        self._has_passed_check = True
        # The client retries while the service is unreachable, and other errors are final.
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
            self._shim.send_signal(signal.SIGTERM)
            await asyncio.sleep(STOP_GRACE)
            self._shim.send_signal(signal.SIGKILL)
        except WatchbillError as error:
            say(f"{address} is no longer registered, and its command keeps running: {error}")


async def _forward(signals: asyncio.Queue[int], shim: RunShim, member: _Member | None) -> None:
    while True:
        number = await signals.get()
        if member and number in _DRAINING_SIGNALS:
            await member.drain()
        shim.send_signal(number)
