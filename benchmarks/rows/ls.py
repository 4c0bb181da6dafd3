"""`watchbill ls`, from start to exit, with three nodes to show.

The baseline is a Python process that makes one gRPC health check.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, seconds
from benchmarks.rows._baselines import one_call
from watchbill_server.testing import Service


def measure(bench: Bench) -> Iterator[Figure]:
    command = [str(Path(sys.executable).with_name("watchbill")), "ls"]
    with Service(bench.folder) as service, service.client() as client:
        nodes = [client.request_worker("bench", command=["sleep", "3600"]) for _ in range(3)]

        def list_nodes() -> None:
            shown = subprocess.check_output(command, env=service.env, text=True)
            assert all(node.id in shown for node in nodes), shown

        ours, baseline = bench.interleave(
            lambda: seconds(list_nodes), lambda: seconds(lambda: one_call(service)), runs=21
        )
    against = "a Python process that makes one gRPC call"
    yield Figure("`watchbill ls`", "s", ours, baseline, against, max_ratio=2.5)
