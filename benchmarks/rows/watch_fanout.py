"""The CPU that one change costs when many watch it.

The list has three supervisors and 1,000 watchers. A change comes 0.12 s after the last has arrived,
so none is merged, and the idle cost between them counts. The baseline is a put or a delete, and
1,000 watches.
"""

from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows._load import on_etcd, on_watchbill, scaled

_SUPERVISORS, _WATCHERS = 3, scaled(1000)
_CHANGES = 10


def measure(bench: Bench) -> Iterator[Figure]:
    with on_watchbill(bench.folder) as service, on_etcd(bench.folder) as etcd:
        for side in (service, etcd):
            side.step("supervisors", _SUPERVISORS)
            side.step("watch-supervisors", _WATCHERS)
            side.step("list", _SUPERVISORS)
        ours, baseline = bench.interleave(
            lambda: service.cpu_ms_a_change(_SUPERVISORS, _CHANGES),
            lambda: etcd.cpu_ms_a_change(_SUPERVISORS, _CHANGES),
            runs=5,
        )
    work = f"One change to {_WATCHERS:,} watchers: CPU"
    yield Figure(work, "ms", ours, baseline, "etcd watches", max_ratio=1.75)
