"""Whether one replica holds as many live nodes as its limit allows, and what they cost it.

Ten requests of 10,000 fill the `dummy` driver, one after another, and one more node must be
refused. The replica is then restarted, and must still have every node ready. Last, all are
released. The baseline is the first request, on the empty service.
"""

import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench, cpu_seconds, resident_mb, seconds, wait_until
from watchbill import Client, WatchbillError
from watchbill_server import limits
from watchbill_server.testing import Service

_CONFIG = '[clusters.pretend]\ndriver = "dummy"\nhosts = 10000\nslots = 11'
_APPS = [f"bench{number}" for number in range(limits.LIVE_NODES // limits.NODES_PER_REQUEST)]
_IDLE_SECONDS = 20


def measure(bench: Bench) -> Iterator[Figure]:
    work = f"{limits.LIVE_NODES:,} simulated nodes"
    with Service(bench.folder, config=_CONFIG) as service, service.client() as client:
        each = [_fill(client, app) / limits.NODES_PER_REQUEST * 1000 for app in _APPS]
        yield Figure(
            f"{work}: until ready, for each of the last", "ms", each[-1:], each[:1], "first"
        )
        _require_refusal(client)

        before = cpu_seconds(service.pid)
        time.sleep(_IDLE_SECONDS)
        idle = (cpu_seconds(service.pid) - before) / _IDLE_SECONDS * 100
        yield Figure(f"{work}: idle CPU", "%", [idle])
        yield Figure(f"{work}: the replica's memory", "MB", [resident_mb(service.pid)])

        service.stop()
        yield Figure(f"{work}: start-up", "s", [seconds(service.start)])
        ready = sum(node.state == "ready" for app in _APPS for node in client.list_nodes(app))
        if ready != limits.LIVE_NODES:
            raise RuntimeError(f"Only {ready} nodes are ready after the restart.")

        took = seconds(lambda: _empty(client)) / limits.LIVE_NODES * 1000
        yield Figure(f"{work}: release, for each", "ms", [took])


def _fill(client: Client, app: str) -> float:
    with client.watch_nodes(app) as updates:
        began = time.perf_counter()
        client.request_workers(app, limits.NODES_PER_REQUEST, command=["true"])
        ready: set[str] = set()
        while len(ready) < limits.NODES_PER_REQUEST:
            ready.update(node.id for node in next(updates).nodes if node.state == "ready")
        return time.perf_counter() - began


def _require_refusal(client: Client) -> None:
    try:
        client.request_workers("one-more", 1, command=["true"])
    except WatchbillError as error:
        if error.reason == "LIMIT_EXCEEDED":
            return
        raise
    raise RuntimeError("A node past the limit was not refused.")


def _empty(client: Client) -> None:
    for app in _APPS:
        client.delete_app(app)
    wait_until(lambda: not client.get_status().node_count, timeout=1800, every=1)
