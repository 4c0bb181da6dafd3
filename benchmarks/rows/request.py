"""From asking for an HTTP server until it listens. Cold: no runner is waiting for it."""

import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import PYTHON, Bench, wait_until
from benchmarks.rows._baselines import child, free_port, is_listening, one_call
from watchbill_server.testing import Service


def _http_server(port: object) -> list[str]:
    return [PYTHON, "-m", "http.server", str(port), "--bind", "127.0.0.1"]


def measure(bench: Bench) -> Iterator[Figure]:
    with Service(bench.folder) as service, service.client() as client:

        def requested() -> float:
            began = time.perf_counter()
            node = client.request_worker("bench", command=_http_server("{port}"), timeout=60)
            took = time.perf_counter() - began
            assert is_listening(int(node.address.rpartition(":")[2]))
            client.release_worker(node.id)
            wait_until(lambda: not client.list_jobs())
            return took

        def by_hand() -> float:
            port = free_port()
            began = time.perf_counter()
            one_call(service)
            with child(_http_server(port)):
                wait_until(lambda: is_listening(port), every=0.001)
                return time.perf_counter() - began

        ours, baseline = bench.interleave(requested, by_hand, runs=21)
    against = "`Popen`, after a Python process that makes one gRPC call"
    yield Figure("Request until ready, cold", "s", ours, baseline, against, max_ratio=1.5)
