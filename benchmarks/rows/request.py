"""From asking for an HTTP server until it listens, with a warm slot and without.

A connected client calls `request_worker` for `python -m http.server` on the local driver. The
baseline starts the same command by `Popen`, until its port answers. For the cold figure, it first
runs a Python process that makes one gRPC health check.
"""

import time
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import COLD, PYTHON, Bench, is_at_rest, is_listening, wait_until
from benchmarks.rows._baselines import child, free_port, one_call
from watchbill import Client
from watchbill_server.testing import Service


def http_server(host: str, port: object) -> list[str]:
    return [PYTHON, "-m", "http.server", str(port), "--bind", host]


def requested(client: Client) -> float:
    began = time.perf_counter()
    node = client.request_worker("bench", command=http_server("{host}", "{port}"), timeout=60)
    took = time.perf_counter() - began
    host, _, port = node.address.rpartition(":")
    assert is_listening(host, int(port))
    client.release_worker(node.id)
    wait_until(lambda: is_at_rest(client))
    return took


def by_popen(calling_first: Service | None) -> float:
    port = free_port()
    began = time.perf_counter()
    if calling_first:
        one_call(calling_first)
    with child(http_server("127.0.0.1", port)):
        wait_until(lambda: is_listening("127.0.0.1", port), every=0.001)
        return time.perf_counter() - began


def measure(bench: Bench) -> Iterator[Figure]:
    with Service(bench.folder / "warm") as service, service.client() as client:
        ours, theirs = bench.interleave(lambda: requested(client), lambda: by_popen(None), runs=21)
    yield Figure("Request until ready, warm", "s", ours, theirs, "`Popen`", max_ratio=1.5)
    with Service(bench.folder / "cold", config=COLD) as service, service.client() as client:
        ours, theirs = bench.interleave(
            lambda: requested(client), lambda: by_popen(service), runs=21
        )
    against = "`Popen`, after a Python process that makes one gRPC call"
    yield Figure("Request until ready, cold", "s", ours, theirs, against, max_ratio=1.5)
