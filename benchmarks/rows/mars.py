"""From asking for a Mars worker until its supervisor can send it tasks.

It calls pymars's own `request_worker`. The baseline starts the same command by `Popen`.
"""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, is_at_rest, wait_until
from benchmarks.rows._baselines import free_port
from tests.systems.mars.cluster import MEMORY, ROOT, Cluster, end_tree

NEEDS = (".venv/.dev", ".envs/pymars/.ready", "mars-sandbox")


def measure(bench: Bench) -> Iterator[Figure]:
    inside = [sys.executable, "-m", __name__, str(bench.folder), str(bench.runs or 7)]
    output = subprocess.check_output(["tests/systems/mars/sandbox", *inside], cwd=ROOT)
    ours, baseline = json.loads(output)
    against = "the same command by `Popen`, until it is ready"
    yield Figure("Mars worker, request until ready", "s", ours, baseline, against, max_ratio=1.15)


def _samples(folder: Path, runs: int) -> list[list[float]]:
    with Cluster("pymars", folder) as cluster:
        cluster.start_service()
        cluster.store_template()
        cluster.start_supervisor()
        cluster.call("workers")

        def requested() -> float:
            began = time.perf_counter()
            address = cluster.call("api", "request_worker", None, None, 300)
            took = time.perf_counter() - began
            assert address in cluster.call("workers")
            cluster.call("api", "release_worker", address)
            wait_until(lambda: is_at_rest(cluster.client))
            return took

        def by_hand() -> float:
            address = f"127.0.0.1:{free_port()}"
            command = cluster.command("worker", address, "--n-cpu", "1", "--mem-bytes", str(MEMORY))
            began = time.perf_counter()
            process = cluster.spawn("by-hand", command)
            cluster.call("wait_for_worker", address, 300)
            took = time.perf_counter() - began
            end_tree(process)
            return took

        # Starting the supervisor has filled the caches.
        return Bench(folder).interleave(requested, by_hand, runs=runs, warm_up=False)


if __name__ == "__main__":
    print(json.dumps(_samples(Path(sys.argv[1]), int(sys.argv[2]))))
