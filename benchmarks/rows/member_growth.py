"""Whether ten times the members make a change or a page dearer, or cost more than their share.

One replica has 10,000 members. The row measures its memory with etcd's, and the time that a second
replica takes to start. On that second one, it measures the CPU for one change with a `WatchMembers`
open, and for one page of 500. The baseline is the same with 1,000 members.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import COLD, Bench, resident_mb
from benchmarks.rows._baselines import plain_etcd
from benchmarks.rows._load import on_replicas, scaled
from watchbill_server.testing import Service

_LARGE, _SMALL = scaled(10_000), scaled(1000)
_CHANGES, _PAGES = 30, 200
_FIGURES = (
    ("CPU for one watched change", "ms", 2),
    ("CPU for one page of the list", "ms", 2),
    ("memory", "MB", 10),
    ("a further replica's start", "s", 10),
)


def measure(bench: Bench) -> Iterator[Figure]:
    large, small = bench.interleave(
        lambda: _costs(Path(tempfile.mkdtemp(dir=bench.folder)), _LARGE),
        lambda: _costs(Path(tempfile.mkdtemp(dir=bench.folder)), _SMALL),
        runs=3,
        warm_up=False,
    )
    for number, (what, unit, target) in enumerate(_FIGURES):
        yield Figure(
            f"{_LARGE:,} members: {what}",
            unit,
            [run[number] for run in large],
            [run[number] for run in small],
            f"{_SMALL:,} members",
            max_ratio=target,
        )


def _costs(folder: Path, members: int) -> tuple[float, ...]:
    """Reads go to a second replica, whose CPU is free of the members' heartbeats."""
    with (
        plain_etcd(folder / "etcd") as etcd,
        Service(folder / "holder", config=etcd.config + COLD) as holder,
        on_replicas(holder) as crowd,
    ):
        crowd.step("join", members)
        memory = crowd.memory_mb() + resident_mb(etcd.pid)
        began = time.perf_counter()
        with Service(folder / "reader", config=etcd.config + COLD) as reader:
            start = time.perf_counter() - began
            with on_replicas(reader) as side:
                side.step("expect", members)
                side.step("workers", 1)
                side.step("watch-workers", 1)
                side.step("list", 1)
                change = side.cpu_ms_a_change(1, _CHANGES)
                before = side.cpu_seconds()
                side.step("pages", _PAGES)
                return change, (side.cpu_seconds() - before) / _PAGES * 1000, memory, start
