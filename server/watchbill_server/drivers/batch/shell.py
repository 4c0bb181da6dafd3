"""Runs a scheduler's commands, off the event loop and with a time limit."""

import asyncio
import contextlib
import errno
import os
import re
import signal
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from watchbill_server.drivers import DriverError, NoAnswerError

# For each program, so that a flood of submits or cancels delays no status query.
AT_ONCE = 4
# A login node's limits on processes, memory and open files.
_SHORTAGES = (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)


class NotStartedError(DriverError):
    """The command did not run at all."""


class ShortageError(NotStartedError):
    """The command could not be started just now."""


class CommandResult(NamedTuple):
    program: str
    status: int
    out: str
    err: str

    @property
    def message(self) -> str:
        """The command's error output on one line, or else its stdout or exit status."""
        text = " ".join((self.err.strip() or self.out).split())
        return text or f"{self.program} exited with status {self.status}, and said nothing."


class Shell:
    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        self.env = env
        self._timeout = timeout
        self._threads: dict[str, ThreadPoolExecutor] = {}

    async def output(
        self, *command: str, ignore: re.Pattern[str] | None = None, env: Mapping[str, str] = {}
    ) -> str:
        """Returns stdout. A failure raises DriverError, unless its output matches `ignore`."""
        result = await self.run(*command, env=env)
        if result.status and not (ignore and ignore.search(result.out + result.err)):
            raise DriverError(result.message)
        return result.out

    async def run(self, *command: str, env: Mapping[str, str] = {}) -> CommandResult:
        """`env` has variables for this command alone."""
        if command[0] not in self._threads:
            self._threads[command[0]] = ThreadPoolExecutor(AT_ONCE, command[0])
        started: list[subprocess.Popen[bytes]] = []
        try:
            return await asyncio.get_running_loop().run_in_executor(
                self._threads[command[0]], self._run, command, env, started
            )
        except asyncio.CancelledError:
            for child in started:
                _kill(child)
            raise

    def _run(
        self,
        command: tuple[str, ...],
        env: Mapping[str, str],
        started: list[subprocess.Popen[bytes]],
    ) -> CommandResult:
        program, pipe = command[0], subprocess.PIPE
        try:
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=pipe,
                stderr=pipe,
                env={**self.env, **env},
                cwd="/",
                start_new_session=True,
            )
        except OSError as error:
            if error.errno in _SHORTAGES:
                raise ShortageError(f"{program} cannot be run now: {error.strerror}.") from None
            raise NotStartedError(
                f"{program} cannot be run: {error.strerror}. Put it on the service's PATH."
            ) from None
        started.append(child)
        with child:
            try:
                out, err = child.communicate(timeout=self._timeout)
            except subprocess.TimeoutExpired as expired:
                _kill(child)
                said = (expired.stderr or b"").decode(errors="replace").split()
                late = f"{program} gave no answer within {self._timeout:g} s (command_timeout)."
                raise NoAnswerError(" ".join([late, *said])) from None
        text = (stream.decode(errors="replace") for stream in (out, err))
        return CommandResult(program, child.returncode, *text)


def _kill(child: subprocess.Popen[bytes]) -> None:
    """Kills the child's process group, since a site's command may wrap the real one."""
    if child.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
