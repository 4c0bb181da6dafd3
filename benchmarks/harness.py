"""What every row is given."""

import ctypes
import os
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import psutil

from watchbill import Client

PYTHON = os.path.realpath(sys.executable)
"""For commands that need no package. `python3` may be a shim, whose cost would flatter a ratio."""

COLD = '[clusters.local]\ndriver = "local"'
"""A config like the default one, but with no warm slots."""


TOOLS = Path(__file__).parents[1] / ".envs/bench/bin"
"""A current etcd and the load generator, which `make bench-tools` builds."""

T = TypeVar("T")
Trial = Callable[[], float]


@dataclass(frozen=True)
class Bench:
    folder: Path
    """Empty, and removed after the row."""
    runs: int | None = None
    """Overrides each row's own number of runs."""

    def interleave(
        self, *trials: Callable[[], T], runs: int, warm_up: bool = True
    ) -> list[list[T]]:
        """Each trial's samples. Trials take turns, so a change in the machine's load hits all.

        The warm-up is a round that is thrown away. It fills the bytecode and page caches.
        """
        for trial in trials if warm_up else ():
            trial()
        samples: list[list[T]] = [[] for _ in trials]
        turns = list(zip(trials, samples, strict=True))
        for _ in range(self.runs or runs):
            for trial, results in turns:
                results.append(trial())
            turns.reverse()
        return samples


class Phases:
    """Spreads one side's trials evenly over the second that passes between Slurm's starts of jobs.

    A steady rhythm would favour one side. Random times need twenty times the runs to be as exact.
    """

    def __init__(self) -> None:
        self._phase = 0.0

    def wait(self) -> None:
        """Rests for a second, and then until this trial's part of the second."""
        self._phase += (5**0.5 - 1) / 2  # Any number of such steps is evenly spread.
        time.sleep(1 + (self._phase - time.monotonic()) % 1)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def resident_mb(pid: int) -> float:
    return float(psutil.Process(pid).memory_info().rss) / 1e6


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


def is_at_rest(client: Client) -> bool:
    """Whether the default queue has its warm slots ready, and no other job."""
    queue = client.get_queue()
    return queue.used_nodes == queue.warm_slots == queue.warm


def cpu_seconds(pid: int) -> float:
    """Of all its threads. This clock counts nanoseconds, where /proc counts hundredths."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def wait_until(condition: Callable[[], object], timeout: float = 60, every: float = 0.02) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was not true within {timeout:g} s")
        time.sleep(every)
