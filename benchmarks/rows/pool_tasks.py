"""Many commands that do nothing, through one host of two CPUs.

One request for 1,000 runs of `true`, until all have finished. The baseline is one job of as many
tasks on a running `LocalCluster` of HyperQueue's wheel, with two cores and no output files, until
a last task has made a file. It has a network namespace, made by `unshare`. The target is 5x.
"""

import itertools
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench, seconds, wait_until
from benchmarks.rows._load import scaled
from benchmarks.rows._pool import joined
from watchbill import Client

_TASKS = scaled(1000)
_HYPERQUEUE = """
import os, sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

def run(client, count):
    began, job = time.perf_counter(), Job()
    for _ in range(count):
        job.program(["true"], stdout=None, stderr=None)
    # Its own wait looks only once a second, so a last task says when the others are done.
    job.program(["touch", "done"], stdout=None, stderr=None, priority=-1)
    submitted = client.submit(job)
    while not os.path.exists("done"):
        time.sleep(0.01)
    took = time.perf_counter() - began
    assert client.wait_for_jobs([submitted])
    os.unlink("done")
    return took

with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    run(client := cluster.client(), 1)
    print(run(client, int(sys.argv[1])))
"""
_ON_LOOPBACK = [
    *("unshare", "--map-root-user", "--net", "--uts"),
    *("sh", "-c", 'ip link set lo up && hostname localhost && exec "$@"', "sh"),
]
"""HyperQueue's server listens on every address, and is called by the host's name."""


def through_pool(client: Client, app: str, count: int) -> float:
    def run() -> None:
        client.request_workers(app, count, command=["true"])
        wait_until(lambda: not client.get_status().node_count, timeout=900, every=0.1)

    took = seconds(run)
    nodes = client.list_nodes(app, include_ended=True)
    assert [node.state for node in nodes] == ["finished"] * count
    return took


def measure(bench: Bench) -> Iterator[Figure]:
    def hyperqueue() -> float:
        command = [*_ON_LOOPBACK, sys.executable, "-c", _HYPERQUEUE, str(_TASKS)]
        done = subprocess.run(command, cwd=bench.folder, capture_output=True, timeout=900)
        assert not done.returncode, done.stderr
        return float(done.stdout.split()[-1])

    apps = (f"run-{number}" for number in itertools.count())
    with joined(bench.folder, cpu=2) as (_, client, _):
        through_pool(client, next(apps), 1)
        ours, theirs = bench.interleave(
            lambda: through_pool(client, next(apps), _TASKS), hyperqueue, runs=3, warm_up=False
        )
    work = f"{_TASKS:,} runs of `true` on two CPUs"
    yield Figure(work, "s", ours, theirs, "HyperQueue", max_ratio=5)
