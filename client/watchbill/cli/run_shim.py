"""The process between `watchbill run` and its command, which sees that neither outlives the other.

All three share one process group, so the command keeps the terminal. A key such as Ctrl-C then
reaches the guard too, which is how it knows not to pass that signal on a second time.
"""

import contextlib
import errno
import os
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe, wait

from watchbill.runner.process import processes
from watchbill.runner.process.signals import SignalPipe

STOP_GRACE = 10.0
_FROM_KEYS = frozenset({signal.SIGINT, signal.SIGQUIT})


def passed_on_signals() -> list[int]:
    """One that is ignored, as under nohup, stays ignored for the command as well."""
    numbers = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


class RunShim:
    """The side of `run`. Making one forks, so it comes before any thread or connection."""

    def __init__(self) -> None:
        self.line, far_end = Pipe()
        processes.become_subreaper()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self.line.close()
                _keep(far_end)
            except (EOFError, ConnectionError, KeyboardInterrupt):
                pass  # `run` has gone.
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                processes.kill_descendants()
                os._exit(0)
        far_end.close()

    def start(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        """Raises OSError if the command cannot be run."""
        self.line.send((command, env))
        if number := self.line.recv():
            raise OSError(number, os.strerror(number))

    def send_signal(self, number: int) -> None:
        with contextlib.suppress(ConnectionError):
            self.line.send(number)

    def exit_status(self) -> int:
        """Waits for the command's end, and gives its status as a shell would."""
        try:
            code: int = self.line.recv()
        except (EOFError, ConnectionError):
            code = -signal.SIGKILL
        return code if code >= 0 else 128 - code

    def wait_for_leftovers(self) -> None:
        """After the command's end, waits until what it left behind has been stopped."""
        os.waitpid(self._pid, 0)

    def close(self) -> None:
        self.line.close()
        processes.kill_descendants()


def _keep(line: Connection) -> None:
    processes.become_subreaper()
    handled = passed_on_signals()
    signals = SignalPipe(signal.SIGCHLD, *handled)
    command, env = line.recv()
    signals.take()
    pid, error_number = _spawn(command, env, handled)
    line.send(error_number)
    if not error_number:
        line.send(os.waitstatus_to_exitcode(_pass_signals_until_exit(pid, line, signals)))
        _stop_leftovers(line, signals)


def _spawn(command: list[str], env: dict[str, str], handled: Sequence[int]) -> tuple[int, int]:
    """Returns the pid, and the errno if the program could not be run."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            for number in (*handled, signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            processes.die_with_parent()
            os.execvpe(command[0], command, env)
        except (OSError, ValueError) as error:
            os.write(writer, bytes([getattr(error, "errno", errno.EINVAL)]))
        finally:
            os._exit(1)
    os.close(writer)
    with open(reader, "rb") as failure:
        return pid, int.from_bytes(failure.read(), "big")


def _pass_signals_until_exit(pid: int, line: Connection, signals: SignalPipe) -> int:
    already_delivered: set[int] = set()
    while True:
        number = line.recv() if line in wait([line, signals.fileno()]) else None
        already_delivered |= signals.take() & _FROM_KEYS
        if number is not None:
            if number not in already_delivered or os.getpgid(pid) != os.getpgrp():
                os.kill(pid, number)
            already_delivered.discard(number)
        statuses, _ = processes.reap()
        if pid in statuses:
            return statuses[pid]


def _stop_leftovers(line: Connection, signals: SignalPipe) -> None:
    deadline = time.monotonic() + STOP_GRACE
    for process in processes.descendants():
        processes.send(process, signal.SIGTERM, signal.SIGCONT)
    while processes.reap()[1] and (seconds := deadline - time.monotonic()) > 0:
        if line in wait([line, signals.fileno()], seconds):
            line.recv()
        signals.take()
