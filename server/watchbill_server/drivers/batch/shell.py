"""Runs a scheduler's commands, off the event loop and with a time limit."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from watchbill_server.drivers.interface import DriverError

# For each program, so that a flood of submits or cancels delays no status query.
AT_ONCE = 4


class NotStartedError(DriverError):
    """The command did not run at all."""


class CommandResult(NamedTuple):
    program: str
    status: int
    out: str
    err: str

    @property
    def words(self) -> str:
        """What it said of its failure, on one line."""
        said = " ".join((self.err.strip() or self.out).split())
        return said or f"{self.program} exited with status {self.status}, and said nothing."


class Shell:
    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        self.env = env
        self._timeout = timeout
        self._threads: dict[str, ThreadPoolExecutor] = {}

    async def output(self, *command: str) -> str:
        answer = await self.run(*command)
        if answer.status:
            raise DriverError(answer.words)
        return answer.out

    async def run(self, *command: str, stdin: str = "") -> CommandResult:
        if command[0] not in self._threads:
            self._threads[command[0]] = ThreadPoolExecutor(AT_ONCE, command[0])
        started: list[subprocess.Popen[bytes]] = []
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._threads[command[0]], self._run, command, stdin, started
            )
        except asyncio.CancelledError:
            for child in started:
                _kill(child)
            raise

    def _run(
        self, command: tuple[str, ...], stdin: str, started: list[subprocess.Popen[bytes]]
    ) -> CommandResult:
        program, pipe = command[0], subprocess.PIPE
        try:
            child = subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=self.env,
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            raise NotStartedError(
                f"{program} cannot be run: {error.strerror}. Put it on the service's PATH."
            ) from None
        started.append(child)
        with child:
            try:
                out, err = child.communicate(os.fsencode(stdin), self._timeout)
            except subprocess.TimeoutExpired:
                _kill(child)
                raise DriverError(
                    f"{program} gave no answer within {self._timeout:g} s (command_timeout)."
                ) from None
        text = (stream.decode(errors="replace") for stream in (out, err))
        return CommandResult(program, child.returncode, *text)


class RateLimiter:
    """Lets a burst through at once, and what follows at a steady rate, in order."""

    def __init__(self, rate: float, burst: int) -> None:
        self._rate, self._burst = rate, burst
        self._credit, self._counted_at = float(burst), 0.0

    def delay(self, now: float) -> float:
        """Takes a turn, and says how many seconds away it is."""
        earned = (now - self._counted_at) * self._rate
        self._credit, self._counted_at = min(self._credit + earned, self._burst) - 1, now
        return max(-self._credit / self._rate, 0)

    async def turn(self) -> None:
        await asyncio.sleep(self.delay(time.monotonic()))


def _kill(child: subprocess.Popen[bytes]) -> None:
    """With its group, since a site's command may be a script around the real one."""
    if child.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
