"""Forks the shim between `watchbill run` and its command, so that neither outlives the other.

All three share one process group, so the command keeps the terminal. A key such as Ctrl-C then
reaches the shim too, which is how the shim knows not to forward that signal a second time.
"""

import contextlib
import os
import select
import signal

from watchbill.runner.exit_reasons import exit_code
from watchbill.runner.process import processes
from watchbill.runner.process.ipc import IpcSocket
from watchbill.runner.process.signals import SignalPipe
from watchbill.runner.process.spawn import Launch, StartError, spawn
from watchbill.runner.process.trees import Tree

_FROM_KEYS = frozenset({signal.SIGINT, signal.SIGQUIT})


def forwarded_signals() -> list[int]:
    """Lists the signals to forward. One that is ignored, as under nohup, stays ignored."""
    numbers = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


class RunShim:
    """Controls the shim from `run`. Making one forks, so do it before any thread or connection."""

    def __init__(self) -> None:
        def main() -> int:
            try:
                self.ipc.close()
                with contextlib.suppress(EOFError, KeyboardInterrupt):
                    _supervise(far_end)
                return 0
            finally:
                processes.kill_descendants()

        self.ipc, far_end = IpcSocket.pair()
        processes.become_subreaper()
        self._pid = processes.fork(main)
        far_end.close()

    def start(self, launch: Launch) -> None:
        """Starts the command. Raises StartError if it cannot be run."""
        self.ipc.send(*launch)
        if failure := self.ipc.receive():
            raise StartError(*failure)

    def send_signal(self, number: int) -> None:
        self.ipc.send(int(number))

    def exit_status(self) -> int:
        """Waits for the command to exit, and returns its status as a shell would."""
        return exit_code(*(self.ipc.receive() or [-signal.SIGKILL]))

    def wait_for_leftovers(self) -> None:
        """Waits until the processes that the command left behind have been stopped."""
        os.waitpid(self._pid, 0)

    def close(self) -> None:
        self.ipc.close()
        processes.kill_descendants()


def _supervise(ipc: IpcSocket) -> None:
    """Runs the command in the shim until its tree has ended. Raises EOFError if `run` exits."""
    processes.become_subreaper()
    signals = SignalPipe(signal.SIGCHLD, *forwarded_signals())
    launch = Launch(*ipc.expect())
    signals.take()
    try:
        pid = spawn(launch)
    except StartError as error:
        ipc.send(str(error), error.exit_code)
        return
    ipc.send()
    tree, delivered = Tree(pid, launch.stop_grace), set[int]()
    sources = [ipc.fileno(), signals.fileno()]
    while tree.poll() and not tree.is_ending:
        numbers = ipc.expect() if ipc.fileno() in select.select(sources, [], [])[0] else ()
        delivered |= signals.take() & _FROM_KEYS
        for number in numbers:
            if number not in delivered or os.getpgid(pid) != os.getpgrp():
                os.kill(pid, number)
            delivered.discard(number)
    ipc.send(tree.returncode)
    while tree.poll():
        if ipc.fileno() in select.select(sources, [], [], tree.timeout)[0]:
            ipc.expect()
        signals.take()
