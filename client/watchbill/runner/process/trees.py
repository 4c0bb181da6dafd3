"""Reaps a command's process tree, and stops it with TERM and then KILL."""

import contextlib
import os
import resource
import signal
import time

from watchbill.runner.process import processes


class Tree:
    """Tracks this subreaper's descendants, and stops them when the command exits or on `stop`."""

    def __init__(self, pid: int, grace: float) -> None:
        self._pid, self._grace = pid, grace
        self._kill_at: float | None = None
        self._is_term_due = False
        self._pause = 0.005
        self._had_term: set[tuple[int, int]] = set()
        self.returncode: int | None = None
        """The command's, which is negative for a signal."""
        self.was_stopped = False
        self.may_have_had_term = False
        """Delays our TERM by half the grace, since a second TERM would cut a clean-up short."""
        self.reaped: dict[int, int] = {}
        """The wait statuses that the last `poll` collected."""
        self.timeout: float | None = None
        """When `poll` is next due, unless a child ends first."""
        self.cpu_seconds, self.largest_bytes = 0.0, 0
        """Of the processes that have been reaped."""

    @property
    def is_ending(self) -> bool:
        return self.was_stopped or self.returncode is not None

    def stop(self, grace: float | None = None) -> None:
        if not self.is_ending:
            self.was_stopped, self._grace = True, self._grace if grace is None else grace

    def signal_command(self, number: int) -> None:
        if self.returncode is None:  # It is not reaped, so the pid is still its own.
            with contextlib.suppress(PermissionError):
                os.kill(self._pid, number)

    def poll(self) -> bool:
        """Reaps, and sends the signals that are due. Returns whether any process is left."""
        self.reaped, any_left = processes.reap(self._note)
        has_just_exited = self.returncode is None and self._pid in self.reaped
        if has_just_exited:
            self.returncode = os.waitstatus_to_exitcode(self.reaped[self._pid])
        if not any_left:
            return False
        now = time.monotonic()
        # The command's exit is a second round, for what it started while it was stopping.
        if has_just_exited or (self.was_stopped and self._kill_at is None):
            self._kill_at, self._is_term_due = self._kill_at or now + self._grace, True
        if self._kill_at is None:
            return True
        self.timeout = self._kill_at - now
        if self._is_term_due and self.may_have_had_term and self.timeout > self._grace / 2:
            self.timeout -= self._grace / 2
        elif self._is_term_due:
            self._send_term()
        if self.timeout <= 0:
            for process in processes.descendants():
                processes.send(process, signal.SIGKILL)
            self.timeout = self._pause = min(self._pause * 2, 1.0)
        return True

    def _note(self, used: resource.struct_rusage) -> None:
        self.cpu_seconds += used.ru_utime + used.ru_stime
        self.largest_bytes = max(self.largest_bytes, used.ru_maxrss * 1024)

    def _send_term(self) -> None:
        self._is_term_due = False
        for process in processes.descendants():
            if (process.pid, process.started) not in self._had_term:
                self._had_term.add((process.pid, process.started))
                processes.send(process, signal.SIGTERM, signal.SIGCONT)
