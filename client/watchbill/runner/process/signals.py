"""Signals as bytes on a pipe, so that a loop can wait for them with everything else."""

import os
import signal

ENDING = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})


class SignalPipe:
    def __init__(self, *numbers: int) -> None:
        self._reader, self._writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in numbers:
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())

    def fileno(self) -> int:
        return self._reader

    def wake(self) -> None:
        """Makes the pipe readable, from any thread."""
        try:
            os.write(self._writer, b"\0")
        except BlockingIOError:
            return

    def take(self) -> set[int]:
        """The signals that have come since the last call."""
        try:
            return set(os.read(self._reader, 2**16)) - {0}
        except BlockingIOError:
            return set()
