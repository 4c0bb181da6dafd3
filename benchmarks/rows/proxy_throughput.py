"""What a request through `watchbill proxy` costs, beside the same Caddy with a fixed list.

`wrk` keeps 32 connections busy for 3 s, to three servers that give a fixed answer. The figure is
the inverse of the throughput.
"""

import contextlib
import re
import socket
import subprocess
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import COLD, Bench
from benchmarks.rows._proxy import caddy_on, http_member, proxy
from watchbill._proxy import caddy
from watchbill._proxy.serving import DEFAULT_HOLD
from watchbill_server.testing import Service

NEEDS = ("bench-wrk",)


def measure(bench: Bench) -> Iterator[Figure]:
    with contextlib.ExitStack() as stack:
        service = stack.enter_context(Service(bench.folder / "service", config=COLD))
        client = stack.enter_context(service.client())
        members = [stack.enter_context(http_member()) for _ in range(3)]
        for member in members:
            stack.enter_context(client.register("bench", member, role="worker", state="ready"))
        watched = stack.enter_context(proxy(service, "bench"))

        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        upstreams = {"upstreams": [{"dial": member} for member in members]}
        # IP addresses need no resolver, so this one is never dialled.
        resolver = f"unix/{bench.folder}/unused"
        config = caddy.config(f"fd/{listener.fileno()}", DEFAULT_HOLD, upstreams, resolver)
        fixed = stack.enter_context(caddy_on(listener, config))
        ours, baseline = bench.interleave(lambda: _load(watched), lambda: _load(fixed), runs=7)
    against = "the same Caddy with a fixed list"
    yield Figure("A request through the proxy", "µs", ours, baseline, against, max_ratio=1 / 0.9)


def _load(address: str) -> float:
    """Returns the inverse of the throughput, in microseconds a request."""
    command = ["wrk", "--threads=1", "--connections=32", "--duration=3s", f"http://{address}/"]
    said = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    rate = re.search(r"Requests/sec:\s*([\d.]+)", said)
    if not rate or "Non-2xx" in said or "Socket errors" in said:
        raise RuntimeError(f"Some requests failed:\n{said}")
    return 1e6 / float(rate[1])
