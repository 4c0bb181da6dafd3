"""A replica is killed with thousands of members on it, and they all move to another."""

import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import COLD, Bench
from benchmarks.rows._baselines import plain_etcd
from benchmarks.rows._load import on_replicas, scaled
from watchbill_server.store.replica_lease import LEASE_TTL
from watchbill_server.testing import Service

_MEMBERS = scaled(5000)
_MARKER = "marker.invalid:1"


def measure(bench: Bench) -> Iterator[Figure]:
    [runs] = bench.interleave(
        lambda: _move(Path(tempfile.mkdtemp(dir=bench.folder))), runs=3, warm_up=False
    )
    times, missing, updates = zip(*runs, strict=True)
    work = f"{_MEMBERS:,} members off a killed replica"
    yield Figure(f"{work}: until all have moved", "s", times)
    yield Figure(f"{work}: dropped", "members", [max(missing)], max_value=0)
    yield Figure(f"{work}: what a watcher saw", "updates", [max(updates)], max_value=0)


def _move(folder: Path) -> tuple[float, int, int]:
    with (
        plain_etcd(folder / "etcd") as etcd,
        Service(folder / "doomed", config=etcd.config + COLD) as doomed,
        Service(folder / "survivor", config=etcd.config + COLD) as survivor,
        on_replicas(doomed, survivor) as side,
        survivor.client() as client,
    ):
        side.step("join", _MEMBERS)
        with client.watch_members("bench") as updates:
            assert len(next(updates).members) == _MEMBERS
            killed_at = time.perf_counter()
            doomed.kill()
            side.step("moved", _MEMBERS)
            took = time.perf_counter() - killed_at
            # Whoever was left on the old lease goes when that ends.
            time.sleep(LEASE_TTL + 1)
            missing = _MEMBERS - len(client.list_members("bench").members)
            with client.register("bench", _MARKER):
                seen = itertools.takewhile(
                    lambda update: all(one.address != _MARKER for one in update.members), updates
                )
                return took, missing, sum(1 for _ in seen)
