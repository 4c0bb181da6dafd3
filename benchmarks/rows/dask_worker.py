"""From asking for one Dask worker on Slurm until Dask's scheduler sees it.

It calls `scale(1)` on a running `WatchbillCluster`, on real Slurm with one host. The worker has one
thread and no nanny, and the service has its default settings. The baseline is dask-jobqueue 0.9.0's
`SLURMCluster`, with the same arguments. Dask's own timers are slowed on both sides, since a hundred
idle workers would fill two cores.
"""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows import _dask

NEEDS = _dask.NEEDS


def measure(bench: Bench) -> Iterator[Figure]:
    ours, baseline = _dask.compare(1, bench.runs or 21)["seconds"]
    yield Figure("One Dask worker on Slurm", "s", ours, baseline, "dask-jobqueue", max_ratio=1.2)
