"""A replica is killed with thousands of members on it, and they all move to another.

Two replicas share an etcd, and the one with 5,000 members is killed. Each member resumes on the
other when its connection ends. Members are counted after the old lease has run out, and so are the
updates that a watcher got. It is done with members that send heartbeats, and with those that ping.
"""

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
    kinds = {
        "heartbeats": lambda: _move(bench.folder, pings=False),
        "pings": lambda: _move(bench.folder, pings=True),
    }
    samples = bench.interleave(*kinds.values(), runs=3, warm_up=False)
    for kind, runs in zip(kinds, samples, strict=True):
        times, missing, updates = zip(*runs, strict=True)
        work = f"{_MEMBERS:,} members with {kind}, off a killed replica"
        yield Figure(f"{work}: until all have moved", "s", times)
        yield Figure(f"{work}: dropped", "members", [max(missing)], max_value=0)
        yield Figure(f"{work}: what a watcher saw", "updates", [max(updates)], max_value=0)


def _move(parent: Path, *, pings: bool) -> tuple[float, int, int]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    with (
        plain_etcd(folder / "etcd") as etcd,
        Service(folder / "doomed", config=etcd.config + COLD) as doomed,
        Service(folder / "survivor", config=etcd.config + COLD) as survivor,
        on_replicas(doomed, survivor, pings=pings) as side,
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
