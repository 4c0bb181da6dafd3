"""100 Dask workers on Slurm, one job each: how long they take to join, and the calls to Slurm.

It is `dask_worker` with `scale(100)`, and no discarded round. Both sides run the same worker, and
all of them start on this machine, which needs about 10 GB. So the time is that of all the CPU that
they, their runners and the service use. Calls of Slurm's commands are counted from `scale` until
the cluster is closed and its jobs are gone.
"""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows import _dask

NEEDS = _dask.NEEDS


def measure(bench: Bench) -> Iterator[Figure]:
    samples = _dask.compare(100, bench.runs or 3)
    for work, unit, (ours, baseline), target in (
        ("100 Dask workers on Slurm, until all are ready", "s", samples["seconds"], 1.3),
        ("100 Dask workers on Slurm, calls to it", "calls", samples["calls"], 1.0),
    ):
        yield Figure(work, unit, ours, baseline, "dask-jobqueue", max_ratio=target)
