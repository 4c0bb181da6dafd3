"""From many supervisors becoming ready at once until every watcher has them all.

60 connected supervisors become ready, and 500 clients watch the list. The baseline is 60 puts at
once, and 500 watches of their prefix.
"""

import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows._load import Side, on_etcd, on_watchbill, scaled

_CHANGES, _WATCHERS = 60, scaled(500)
_QUIET = 0.5


def measure(bench: Bench) -> Iterator[Figure]:
    with on_watchbill(bench.folder) as service, on_etcd(bench.folder) as etcd:
        for side in (service, etcd):
            side.step("supervisors", _CHANGES)
            side.step("watch-supervisors", _WATCHERS)
        ours, baseline = bench.interleave(lambda: _burst(service), lambda: _burst(etcd), runs=7)
    work = f"A burst of {_CHANGES} changes, until {_WATCHERS:,} watchers are current"
    yield Figure(work, "s", ours, baseline, "etcd watches", max_ratio=0.5)


def _burst(side: Side) -> float:
    time.sleep(_QUIET)
    took = side.step("list", _CHANGES)
    side.step("list", 0)
    return took
