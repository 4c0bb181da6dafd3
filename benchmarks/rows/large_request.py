"""Whether the cost of a node grows with the size of its request, up to the largest allowed.

One request asks the `dummy` driver for 10,000 nodes. The row times them until all are ready, and
until all have ended after their release. The baseline is 1,000 nodes.
"""

import itertools
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, wait_until
from watchbill_server import limits
from watchbill_server.testing import Service

_CONFIG = '[clusters.pretend]\ndriver = "dummy"\nhosts = 1000\nslots = 10'
_LARGE, _SMALL = limits.NODES_PER_REQUEST, 1000


def measure(bench: Bench) -> Iterator[Figure]:
    numbers = itertools.count()
    releases: dict[int, list[float]] = defaultdict(list)
    peaks: dict[int, list[float]] = defaultdict(list)

    def request(count: int) -> float:
        folder = bench.folder / str(next(numbers))
        with Service(folder, config=_CONFIG) as service, service.client() as client:
            with client.watch_nodes("bench") as updates:
                began = time.perf_counter()
                asked = client.request_workers("bench", count, command=["true"])
                ready: set[str] = set()
                while len(ready) < count:
                    ready.update(node.id for node in next(updates).nodes if node.state == "ready")
                ready_at = time.perf_counter()
            client.release_worker("bench", request_id=asked.request_id, no_wait=True)
            wait_until(lambda: not client.get_status().node_count, timeout=1800, every=0.05)
            releases[count].append((time.perf_counter() - ready_at) / count * 1000)
            peaks[count].append(_peak_mb(service.pid))
        return (ready_at - began) / count * 1000

    large, small = bench.interleave(
        lambda: request(_LARGE), lambda: request(_SMALL), runs=1, warm_up=False
    )
    work, against = f"{_LARGE:,} simulated nodes", f"{_SMALL:,} nodes"
    yield Figure(f"{work}: until ready, for each", "ms", large, small, against)
    yield Figure(f"{work}: release, for each", "ms", releases[_LARGE], releases[_SMALL], against)
    yield Figure(f"{work}: the replica's peak", "MB", peaks[_LARGE], peaks[_SMALL], against)


def _peak_mb(pid: int) -> float:
    [kilobytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kilobytes) * 1024 / 1e6
