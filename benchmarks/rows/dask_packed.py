"""100 Dask workers on Slurm, through a pool: how long they take to join, and in how many jobs.

It is `dask_hundred` with `pack=True`, from a pool with no host, so the start of each host's job and
agent counts. The baseline still has a job for each worker. Submits are the calls of `sbatch`.
"""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows import _dask

NEEDS = _dask.NEEDS

_WORKERS = 100


def measure(bench: Bench) -> Iterator[Figure]:
    samples = _dask.compare(_WORKERS, bench.runs or 3, pack=True)
    work = f"{_WORKERS} Dask workers on Slurm, through a pool"
    for title, unit, (ours, baseline), target in (
        (work, "s", samples["seconds"], 1.0),
        (f"{work}, submits", "calls", samples["submits"], 0.1),
    ):
        yield Figure(title, unit, ours, baseline, "dask-jobqueue", max_ratio=target)
