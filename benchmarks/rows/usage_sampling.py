"""What a runner takes to measure a tree of 50 processes, with all else that it does meanwhile.

The figures are the CPU and memory of the runner and its shim over 60 s. The 50 processes are idle.
"""

import time
from collections.abc import Iterator

import psutil

from benchmarks.figures import Figure
from benchmarks.harness import COLD, PYTHON, Bench, cpu_seconds, resident_mb, wait_until
from watchbill_server.testing import Service

_TREE = """
import os, time
shared = b"x" * 20 * 2**20
for _ in range(49):
    if not os.fork():
        break
time.sleep(3600)
"""
_SETTLE, _WINDOW = 5, 60


def measure(bench: Bench) -> Iterator[Figure]:
    with Service(bench.folder, config=COLD) as service, service.client() as client:
        node = client.request_worker("bench", command=[PYTHON, "-c", _TREE])
        wait_until(lambda: len(psutil.Process(node.pid).children()) == 49)
        runner, shim = int(node.job_id), psutil.Process(node.pid).ppid()
        time.sleep(_SETTLE)

        def percent() -> float:
            began, before = time.monotonic(), cpu_seconds(runner) + cpu_seconds(shim)
            time.sleep(_WINDOW)
            used = cpu_seconds(runner) + cpu_seconds(shim) - before
            return 100 * used / (time.monotonic() - began)

        [percents] = bench.interleave(percent, runs=3, warm_up=False)
        assert client.get_node(node.id, usage=True).used_memory_bytes
        megabytes = resident_mb(runner) + psutil.Process(shim).memory_full_info().uss / 1e6
    work = "A runner that measures 50 processes"
    yield Figure(f"{work}: CPU", "% of a core", percents, max_value=0.5)
    yield Figure(f"{work}: memory, with its helper process", "MB", [megabytes], max_value=45)
