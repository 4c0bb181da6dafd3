"""Runs `watchbill run`'s command, and keeps its registration in step with it until it exits."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Mapping
from typing import NamedTuple

from watchbill._errors import DisplacedError, WatchbillError
from watchbill._handles.registration import AsyncRegistration
from watchbill._results import MemberState
from watchbill._runtime.background import in_background
from watchbill._shared.addresses import Address, parse_address
from watchbill.cli import run_health
from watchbill.cli.output.text import remark
from watchbill.cli.run_shim import RunShim, forwarded_signals
from watchbill.runner import readiness
from watchbill.runner.process.spawn import STOP_GRACE, Launch
from watchbill.v1.app_pb2 import HealthCheck

# Many servers reload on SIGHUP or dump their stacks on SIGQUIT, and carry on.
_DRAINING_SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT})
_DRAINING_HEAD_START = 0.5
_QUIET_SECONDS = 3.0


class Listing(NamedTuple):
    """When and how the command is listed."""

    ready: str
    health: HealthCheck | None
    drain: float
    labels: Mapping[str, str]
    ttl: float | None
    pings: bool


def say(text: str) -> None:
    """Prints a remark, marked as ours since the command shares standard error."""
    remark(f"watchbill: {text}")


async def supervise(
    shim: RunShim, launch: Launch, registration: AsyncRegistration | None, listing: Listing
) -> int:
    """Runs the command, and returns the exit status for `run`."""
    loop = asyncio.get_running_loop()
    signals: asyncio.Queue[int] = asyncio.Queue()
    for number in forwarded_signals():
        loop.add_signal_handler(number, signals.put_nowait, number)
    shim.start(launch)
    exited = asyncio.Event()
    loop.add_reader(shim.ipc.fileno(), exited.set)
    member = _Member(registration, listing, launch.env, shim) if registration else None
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

    def __init__(
        self,
        registration: AsyncRegistration,
        listing: Listing,
        env: Mapping[str, str],
        shim: RunShim,
    ) -> None:
        self.is_displaced = False
        self._registration, self._shim = registration, shim
        self._listing, self._env = listing, env
        self._is_draining = False
        self._has_passed_check = listing.ready == "started"
        self._marking = asyncio.create_task(self._mark_when_ready(listing.ready))
        self._watching = asyncio.create_task(self._watch_registration())

    async def drain(self) -> float:
        """Marks the member draining. Returns the seconds for which its signal is to be held."""
        if self._is_draining:
            return 0
        self._is_draining = True
        self._marking.cancel()
        self._marking = asyncio.create_task(self._mark_draining())
        await asyncio.wait([self._marking], timeout=_DRAINING_HEAD_START)
        return self._listing.drain if self._has_passed_check else 0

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
        if self._listing.health:
            await self._follow_health(self._listing.health, address)

    async def _follow_health(self, health: HealthCheck, address: Address) -> None:
        async for failure in run_health.changes(health, address, self._env):
            say(f"{address} is unhealthy: {failure}" if failure else f"{address} is healthy again")
            state = MemberState.STARTING if failure else MemberState.READY
            with contextlib.suppress(WatchbillError):
                await in_background(self._registration._mark(state))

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
    held: asyncio.TimerHandle | None = None
    while True:
        number = await signals.get()
        if member and number in _DRAINING_SIGNALS:
            if held:
                held.cancel()
            if seconds := await member.drain():
                say(f"draining for {seconds:g} s; signal again to stop the command now")
                held = asyncio.get_running_loop().call_later(seconds, shim.send_signal, number)
                continue
        shim.send_signal(number)
