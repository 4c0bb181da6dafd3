"""Forks a runner for each rank of a job on this host, and stops them all if one fails."""

import mmap
import os
import signal
import time
from collections.abc import Callable

from watchbill.runner import exit_reasons
from watchbill.runner.process import processes, signals

_AWAITED = {signal.SIGCHLD, *signals.ENDING, *signals.WARNINGS}
# What a killed runner's shim is given to remove its files and cgroups.
_CLEANUP_SECONDS = 2.0
_LONGEST_CAUSE = 256

RunRank = Callable[[int, Callable[[], str]], int]
"""Takes a rank, and a way to ask why the launcher has sent a signal. Returns an exit code."""


class Launcher:
    def __init__(self) -> None:
        self._ranks: dict[int, int] = {}
        """Ranks by pid. Each is removed when reaped, so no pid here has been reused."""
        self._exit_code = 0
        self._was_told_to_end = False
        # Shared with the runners, so that each one's last report can name the rank at fault.
        self._cause = mmap.mmap(-1, _LONGEST_CAUSE)

    def run(self, ranks: range, run_rank: RunRank) -> int:
        """Runs the ranks until all have ended. Returns the first failed exit code, or 0."""
        # A runner unblocks them when it is ready for them.
        signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
        processes.become_subreaper()
        for rank in ranks:
            try:
                self._ranks[self._fork(rank, run_rank)] = rank
            except OSError as error:
                self._fail(1, f"no process could be made for rank {rank}: {error.strerror}")
                break
        while self._ranks:
            if (number := signal.sigwait(_AWAITED)) != signal.SIGCHLD:
                self._was_told_to_end |= number in signals.ENDING
                self._signal_all(number)
            self._reap()
        deadline = time.monotonic() + _CLEANUP_SECONDS
        while processes.reap()[1] and (seconds := deadline - time.monotonic()) > 0:
            signal.sigtimedwait({signal.SIGCHLD}, seconds)
        processes.kill_descendants()
        return self._exit_code

    def _fork(self, rank: int, run_rank: RunRank) -> int:
        def main() -> int:
            processes.die_with_parent()
            return run_rank(rank, self._read_cause) if os.getppid() == launcher else 1

        launcher = os.getpid()
        return processes.fork(main)

    def _reap(self) -> None:
        statuses, _ = processes.reap()
        ended = {self._ranks.pop(pid): statuses[pid] for pid in statuses if pid in self._ranks}
        for rank, status in ended.items():
            if code := os.waitstatus_to_exitcode(status):
                name = exit_reasons.signal_name(-code)
                how = f"was ended by {name}" if code < 0 else f"exited with code {code}"
                self._fail(exit_reasons.exit_code(code), f"the runner of rank {rank} {how}")

    def _fail(self, exit_code: int, cause: str) -> None:
        if self._exit_code:
            return
        self._exit_code = exit_code
        if not self._was_told_to_end:
            self._cause.write(cause.encode()[:_LONGEST_CAUSE])
            self._signal_all(signal.SIGTERM)
            exit_reasons.announce(cause)

    def _signal_all(self, number: int) -> None:
        for pid in self._ranks:
            os.kill(pid, number)
            os.kill(pid, signal.SIGCONT)

    def _read_cause(self) -> str:
        return self._cause[:].rstrip(b"\0").decode(errors="replace")
