"""Measures the CPU time and memory of a command's whole tree, from /proc and without cgroups."""

import contextlib
import math
import os
import re
import threading
import time

from watchbill.runner.process.processes import all_pids, find, read_proc
from watchbill.runner.v1 import runner_pb2 as pb

_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 3.0
_CORE_SHARE = 0.003
"""The most of a core that sampling takes. A tree that costs more is sampled more rarely."""
_BURST_SECONDS = 0.05
"""CPU time that it may take beyond that share, so that a short command is sampled too."""
_TICKS = os.sysconf("SC_CLK_TCK")
_LISTS_CHILDREN = os.path.exists("/proc/thread-self/children")
_PEAK_RSS = re.compile(rb"\nVmHWM:\s*(\d+)")
_RSS = re.compile(rb"\nVmRSS:\s*(\d+)")
_PSS = re.compile(rb"\nPss:\s*(\d+)")


class Meter:
    """Samples one incarnation, on a thread of its own: reading a process's memory can block."""

    def __init__(self, shim: int, incarnation: int) -> None:
        self._shim, self._began = shim, time.monotonic()
        self._ticks_before = _reaped_ticks(_stat(shim))
        self._is_over = threading.Event()
        self.due_at = self._began + _FIRST_PAUSE
        self._incarnation = incarnation
        self._last = pb.Usage(), self._began
        """The latest sample, and when it was taken."""
        self.reaped = 0.0, 0
        """The kernel's figures once the tree has ended: CPU seconds, and its largest process."""

    def poll(self) -> None:
        """Starts the thread once the first sample is due, so a short command needs none."""
        if time.monotonic() >= self.due_at:
            self.due_at = math.inf
            with contextlib.suppress(RuntimeError):  # The host is out of threads.
                threading.Thread(target=self._sample_until_over, daemon=True).start()

    def latest(self) -> pb.Usage:
        usage, taken_at = self._last
        answer = pb.Usage(age_seconds=time.monotonic() - taken_at)
        answer.MergeFrom(usage)
        return answer

    def total(self) -> pb.Usage:
        """Ends the sampling, and returns what the tree used in all."""
        self._is_over.set()
        (last, _), (cpu_seconds, largest_bytes) = self._last, self.reaped
        return pb.Usage(
            cpu_seconds=max(last.cpu_seconds, cpu_seconds),
            peak_memory_bytes=max(last.peak_memory_bytes, largest_bytes),
        )

    def _sample_until_over(self) -> None:
        credit, pause = _BURST_SECONDS, 0.0
        while not self._is_over.wait(pause):
            before = time.thread_time()
            with contextlib.suppress(OSError):
                self._sample()
            credit = min(credit + pause * _CORE_SHARE, _BURST_SECONDS)
            credit -= time.thread_time() - before
            usual = min(_FIRST_PAUSE + (time.monotonic() - self._began) / 4, _LONGEST_PAUSE)
            pause = max(usual, -credit / _CORE_SHARE)

    def _sample(self) -> None:
        # Parents are read first, so a child that is reaped meanwhile is missed, not counted twice.
        tree = _tree(self._shim)
        ticks = _reaped_ticks(tree.pop(self._shim, [])) - self._ticks_before
        for stat in tree.values():
            ticks += int(stat[11]) + int(stat[12]) + _reaped_ticks(stat)
        memory = largest = 0
        for pid in tree:
            status = read_proc(f"/proc/{pid}/status")
            # Forks share pages, and only PSS counts those once. It is slow, and may be hidden.
            rollup = read_proc(f"/proc/{pid}/smaps_rollup") if len(tree) > 1 else b""
            memory += _bytes(_PSS, rollup) or _bytes(_RSS, status)
            largest = max(largest, _bytes(_PEAK_RSS, status))
        last, _ = self._last
        usage = pb.Usage(
            incarnation=self._incarnation,
            cpu_seconds=max(last.cpu_seconds, ticks / _TICKS),
            memory_bytes=memory,
            peak_memory_bytes=max(last.peak_memory_bytes, memory, largest),
        )
        self._last = usage, time.monotonic()


def _tree(shim: int) -> dict[int, list[bytes]]:
    """Returns the `stat` of a shim and of its descendants, parents first."""
    # A look at every process costs more with each on the host, but some kernels list no children.
    by_parent: dict[int, list[int]] = {}
    for process in () if _LISTS_CHILDREN else filter(None, map(find, all_pids())):
        by_parent.setdefault(process.parent, []).append(process.pid)
    stats, pids = {}, [shim]
    for pid in pids:
        if pid not in stats and (stat := _stat(pid)):
            stats[pid] = stat
            pids += _children(pid, int(stat[17])) if _LISTS_CHILDREN else by_parent.get(pid, ())
    return stats


def _children(pid: int, threads: int) -> list[int]:
    """Lists a process's children, which the kernel keeps by the thread that made each."""
    children: list[int] = []
    with contextlib.suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task") if threads > 1 else [str(pid)]:
            path = f"/proc/{pid}/task/{thread}/children"
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                children += map(int, file.read().split())
    return children


def _stat(pid: int) -> list[bytes]:
    """Returns the fields of a process's `stat` from its state on, or none if it is gone."""
    return read_proc(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _reaped_ticks(stat: list[bytes]) -> int:
    return sum(map(int, stat[13:15]))


def _bytes(pattern: re.Pattern[bytes], text: bytes) -> int:
    return int(match[1]) * 1024 if (match := pattern.search(text)) else 0
