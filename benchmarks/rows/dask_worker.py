"""From asking for one Dask worker on Slurm until Dask's scheduler sees it."""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows import _dask

NEEDS = _dask.NEEDS


def measure(bench: Bench) -> Iterator[Figure]:
    ours, baseline = _dask.compare(1, bench.runs or 21)["seconds"]
    yield Figure("One Dask worker on Slurm", "s", ours, baseline, "dask-jobqueue", max_ratio=1.2)
