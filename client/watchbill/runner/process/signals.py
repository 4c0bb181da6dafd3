"""Turns signals into bytes on a pipe, so that `select` can wait for them."""

import _signal  # type: ignore[import-not-found]
import contextlib
import os
import signal

from watchbill.runner.process.ipc import read_nowait

ENDING = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})
WARNINGS = frozenset({signal.SIGUSR1, signal.SIGUSR2})
"""Meant for the command. They end no process of ours."""
raw = _signal
"""Has the functions of `signal` without their enums, which cost a forked process time and pages."""


def _ignore(*_: object) -> None:
    pass


class SignalPipe:
    def __init__(self, *numbers: int) -> None:
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in numbers:
            raw.signal(number, _ignore)
        raw.pthread_sigmask(signal.SIG_SETMASK, ())

    def fileno(self) -> int:
        return self._reader

    def wake(self) -> None:
        """Makes the pipe readable, from any thread."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._writer, b"\0")

    def take(self) -> set[int]:
        """Returns the signals that have come since the last call."""
        return set(read_nowait(self._reader, 2**16) or b"") - {0}
