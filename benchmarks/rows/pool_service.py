"""What the service spends on thousands of a pool's nodes that only stay alive.

A replica and its etcd, with 5,000 ready nodes on 50 simulated agents, which send each node's usage
every 4 s as real ones do. CPU is taken over 20 s, and the resident memory after that. The baseline
is etcd with a lease for each, renewed at a third of its 10 s. The targets are 0.25x for idle CPU,
and 0.6x for memory.
"""

import sys
import tempfile
import time
from collections.abc import Iterator

import psutil

from benchmarks.figures import Figure
from benchmarks.harness import Bench, wait_until
from benchmarks.rows._baselines import OWN_SESSION, child
from benchmarks.rows._load import Side, on_etcd, scaled
from benchmarks.rows._pool import POOL
from watchbill_server.testing import Service

_HOSTS, _NODES_EACH = scaled(50), 100
_NODES = _HOSTS * _NODES_EACH
_SETTLE = 6
_IDLE = 20
"""Five of each agent's heartbeats, and six of each lease's."""
_AGENTS = [sys.executable, "-m", "benchmarks.rows._simulated_hosts", str(_HOSTS), str(_NODES_EACH)]
_FIGURES = (("time to start", "s", None), ("idle CPU", "% of a core", 0.25), ("memory", "MB", 0.6))


def _idle(side: Side) -> tuple[float, float]:
    time.sleep(_SETTLE)
    before = side.cpu_seconds()
    time.sleep(_IDLE)
    return (side.cpu_seconds() - before) / _IDLE * 100, side.memory_mb()


def measure(bench: Bench) -> Iterator[Figure]:
    def pool() -> tuple[float, ...]:
        with Service(tempfile.mkdtemp(dir=bench.folder), config=POOL) as service:
            env = {"SERVER": service.address, "TOKEN": service.token, "CA": str(service.ca)}
            env = service.env | {f"WATCHBILL_{name}": value for name, value in env.items()}
            pids = [service.pid, *(one.pid for one in psutil.Process(service.pid).children())]
            with (
                child(_AGENTS, env=env, stderr=None, **OWN_SESSION) as agents,
                service.client() as client,
            ):
                wait_until(lambda: len(client.list_hosts("lab")) == _HOSTS)
                with client.watch_nodes("bench") as updates:
                    began, ready = time.perf_counter(), set[str]()
                    client.request_workers("bench", _NODES, command=["true"], timeout=300)
                    while len(ready) < _NODES:
                        nodes = next(updates).nodes
                        assert not [one for one in nodes if one.state == "failed"]
                        ready.update(one.id for one in nodes if one.state == "ready")
                return time.perf_counter() - began, *_idle(Side(agents, pids))

    def leases() -> tuple[float, ...]:
        with on_etcd(bench.folder) as side:
            return side.step("join", _NODES), *_idle(side)

    ours, baseline = bench.interleave(pool, leases, runs=3, warm_up=False)
    for number, (what, unit, target) in enumerate(_FIGURES):
        yield Figure(
            f"{_NODES:,} nodes on {_HOSTS} hosts: {what}",
            unit,
            [run[number] for run in ours],
            [run[number] for run in baseline],
            "a lease each on etcd",
            max_ratio=target,
        )
