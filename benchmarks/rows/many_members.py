"""Thousands of members join at once, and then only stay alive."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows._load import Side, on_etcd, on_watchbill, scaled

_MEMBERS = scaled(5000)
_SETTLE = 4
_IDLE = 10
"""Three heartbeats of every member."""
_FIGURES = (
    ("time to join", "s", 1.0),
    ("CPU to join", "s", None),
    ("idle CPU", "% of a core", 0.7),
    ("idle memory", "MB", 0.35),
)


def measure(bench: Bench) -> Iterator[Figure]:
    def trial(start: Callable[[Path], AbstractContextManager[Side]]) -> tuple[float, ...]:
        with start(bench.folder) as side:
            before = side.cpu_seconds()
            took = side.step("join", _MEMBERS)
            joining = side.cpu_seconds() - before
            time.sleep(_SETTLE)
            before = side.cpu_seconds()
            time.sleep(_IDLE)
            return took, joining, (side.cpu_seconds() - before) / _IDLE * 100, side.memory_mb()

    ours, baseline = bench.interleave(
        lambda: trial(on_watchbill), lambda: trial(on_etcd), runs=3, warm_up=False
    )
    for number, (what, unit, target) in enumerate(_FIGURES):
        yield Figure(
            f"{_MEMBERS:,} members: {what}",
            unit,
            [run[number] for run in ours],
            [run[number] for run in baseline],
            "a lease each on etcd",
            max_ratio=target,
        )
