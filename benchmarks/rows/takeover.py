"""From the end of the replica that leads a cluster until another has a new worker ready.

Two replicas share an etcd. The leader gets a signal, and a worker is requested through the other.
On one machine a kill is seen without waiting for the lease, so a freeze stands for a lost machine.
The baseline is the same request with no fault.
"""

import functools
import os
import signal
import time
from collections.abc import Iterator, Sequence

from benchmarks.figures import Figure
from benchmarks.harness import Bench, wait_until
from benchmarks.rows._baselines import plain_etcd
from watchbill_server.testing import Service

# On one machine a replica sees that its peer's process is gone. A frozen peer has to lose its
# lease, as one on a lost machine does.
_ENDINGS = (
    ("a clean stop", signal.SIGTERM, 1),
    ("a kill", signal.SIGKILL, 15),
    ("a freeze, or the loss of its machine", signal.SIGSTOP, 15),
)


def measure(bench: Bench) -> Iterator[Figure]:
    with (
        plain_etcd(bench.folder / "etcd") as etcd,
        Service(bench.folder / "first", config=etcd.config) as first,
        Service(bench.folder / "second", config=etcd.config) as second,
    ):
        trials = [functools.partial(_resume, (first, second), how) for _, how, _ in _ENDINGS]
        undisturbed = functools.partial(_resume, (first, second), None)
        baseline, *samples = bench.interleave(undisturbed, *trials, runs=5, warm_up=False)
    for (ending, _, limit), ours in zip(_ENDINGS, samples, strict=True):
        work = f"Allocation resumes after {ending}"
        yield Figure(work, "s", ours, baseline, "a request with no fault", max_value=limit)


def _resume(replicas: Sequence[Service], ending: signal.Signals | None) -> float:
    wait_until(lambda: _driver_pid(replicas[0]))
    driver_pid = _driver_pid(replicas[0])
    survivor, driver = sorted(replicas, key=lambda replica: replica.pid == driver_pid)
    with survivor.client() as client:
        client.get_status()
        began = time.perf_counter()
        if ending:
            os.kill(driver.pid, ending)
        if ending == signal.SIGTERM:
            # Until it has heard the signal, it could still take the request itself.
            wait_until(lambda: _driver_pid(survivor) != driver_pid, every=0.005)
        node = client.request_worker("bench", command=["sleep", "3600"], timeout=60)
        took = time.perf_counter() - began
        client.release_worker(node.id)
        wait_until(lambda: all(job.warm for job in client.list_jobs()))
    if ending:
        driver.kill()
        driver.start()
    return took


def _driver_pid(service: Service) -> int | None:
    with service.client() as client:
        status = client.get_status()
    [cluster] = status.clusters
    return next((one.pid for one in status.replicas if one.id == cluster.replica), None)
