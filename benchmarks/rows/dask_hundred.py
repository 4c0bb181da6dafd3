"""100 Dask workers on Slurm: how long they take to join, and how often Slurm is called."""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows import _dask

NEEDS = _dask.NEEDS


def measure(bench: Bench) -> Iterator[Figure]:
    samples = _dask.compare(100, bench.runs or 3)
    for work, unit, (ours, baseline), target in (
        ("100 Dask workers on Slurm, until all are ready", "s", samples["seconds"], 1.2),
        ("100 Dask workers on Slurm, calls to it", "calls", samples["calls"], 1.0),
    ):
        yield Figure(work, unit, ours, baseline, "dask-jobqueue", max_ratio=target)
