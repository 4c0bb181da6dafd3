"""From marking a member ready until it answers through the proxy, or an xDS client.

The xDS client is grpcio's. Calls are 2 ms apart.
"""

import contextlib
import http.client
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import grpc

from benchmarks.figures import Figure
from benchmarks.harness import COLD, Bench, wait_until
from benchmarks.rows._proxy import http_member, proxy
from watchbill import Client
from watchbill_server.testing import Service

_moments = random.Random(0)


def measure(bench: Bench) -> Iterator[Figure]:
    with Service(bench.folder / "service", config=COLD) as service, service.client() as client:
        with (
            http_member() as old,
            http_member() as new,
            proxy(service, "web") as address,
            contextlib.closing(http.client.HTTPConnection(address, timeout=30)) as connection,
        ):

            def get() -> str:
                connection.request("GET", "/")
                return connection.getresponse().read().decode()

            samples = _changes(bench, client, "web", old, new, get)
        yield Figure("A new member answers through the proxy", "ms", samples, max_value=250)

        command = [sys.executable, "-m", "watchbill", "xds-bootstrap"]
        made = subprocess.run(command, env=service.env, capture_output=True, text=True, check=True)
        with (
            _grpc_member() as old,
            _grpc_member() as new,
            mock.patch.dict(
                os.environ, GRPC_XDS_BOOTSTRAP_CONFIG=made.stdout, no_grpc_proxy="127.0.0.1"
            ),
            grpc.insecure_channel("xds:///rpc") as channel,
        ):
            who = channel.unary_unary("/bench.Member/Who")
            samples = _changes(
                bench, client, "rpc", old, new, lambda: who(b"", 30, wait_for_ready=True).decode()
            )
        yield Figure("A new member answers an xDS client", "ms", samples, max_value=250)


def _changes(
    bench: Bench, client: Client, app: str, old: str, new: str, call: Callable[[], str]
) -> list[float]:
    def trial() -> float:
        with client.register(app, new, role="worker") as registration:
            # Calls go on meanwhile, so that the change meets the proxy's cache at any age.
            until = time.monotonic() + _moments.uniform(0.5, 0.7)
            wait_until(lambda: call() == old and time.monotonic() > until, every=0.002)
            began = time.perf_counter()
            registration.mark_ready()
            wait_until(lambda: call() == new, every=0.002)
            return (time.perf_counter() - began) * 1000

    with client.register(app, old, role="worker", state="ready"):
        return bench.interleave(trial, runs=21)[0]


@contextlib.contextmanager
def _grpc_member() -> Iterator[str]:
    server = grpc.server(ThreadPoolExecutor(1))
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    methods = {"Who": grpc.unary_unary_rpc_method_handler(lambda *_: address.encode())}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("bench.Member", methods)])
    server.start()
    try:
        yield address
    finally:
        server.stop(0).wait()
