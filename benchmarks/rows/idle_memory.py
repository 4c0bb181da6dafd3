"""Resident memory of a replica and a runner that have nothing to do.

They are read 2 s after one node is ready. The runner's figure adds the pages that are its shim's
alone.
"""

import itertools
import time
from collections.abc import Iterator

import psutil

from benchmarks.figures import Figure
from benchmarks.harness import COLD, Bench, resident_mb
from watchbill_server.testing import Service

_SETTLE = 2


def measure(bench: Bench) -> Iterator[Figure]:
    numbers = itertools.count()
    samples = []

    def one_service() -> float:
        folder = bench.folder / str(next(numbers))
        with Service(folder, config=COLD) as service, service.client() as client:
            node = client.request_worker("bench", command=["sleep", "3600"])
            time.sleep(_SETTLE)
            runner = psutil.Process(int(node.job_id))
            helpers = [one for one in runner.children(recursive=True) if one.pid != node.pid]
            [etcd] = [one for one in psutil.Process(service.pid).children() if one != runner]
            # A helper is a fork, and the pages that it shares with the runner count once.
            own_mb = sum(one.memory_full_info().uss for one in helpers) / 1e6
            runner_mb = resident_mb(runner.pid) + own_mb
            samples.append((runner_mb, resident_mb(etcd.pid)))
            return resident_mb(service.pid)

    [replicas] = bench.interleave(one_service, runs=3)
    runners, etcds = zip(*samples[-len(replicas) :], strict=True)
    yield Figure("An idle replica", "MB", replicas, max_value=120)
    yield Figure("Its embedded etcd", "MB", etcds)
    yield Figure("An idle runner, with its helper processes", "MB", runners, max_value=45)
