"""Whether watches that have been cancelled leave anything behind in a replica.

20,000 watches are opened and cancelled, 100 at a time. The baseline is the replica's memory after
the first 2,000. Its count of open watches must return to 0.
"""

import itertools
from collections.abc import Iterator

import grpc

from benchmarks.figures import Figure
from benchmarks.harness import Bench, resident_mb, wait_until
from watchbill.v1.cluster_pb2 import WatchSupervisorsRequest
from watchbill.v1.cluster_pb2_grpc import ClusterServiceStub
from watchbill_server.testing import Service

_AT_ONCE = 100


def measure(bench: Bench) -> Iterator[Figure]:
    numbers = itertools.count()
    early, left_open = [], []

    def one_service() -> float:
        config = "[limits]\ncalls_per_second = 100_000"
        with Service(bench.folder / str(next(numbers)), config=config) as service:
            _churn(service, range(2000))
            early.append(resident_mb(service.pid))
            left_open.append(_churn(service, range(2000, 20_000)))
            return resident_mb(service.pid)

    [late] = bench.interleave(one_service, runs=3, warm_up=False)
    work = "A replica after 20,000 watches opened and cancelled"
    yield Figure(work, "MB", late, early, "after the first 2,000", max_ratio=1.1)
    yield Figure("Watches that it still counts", "watches", [max(left_open)], max_value=0)


def _churn(service: Service, numbers: range) -> int:
    """Each watch is of another app, so that anything kept by app shows too."""
    assert service.ca
    credentials = grpc.ssl_channel_credentials(service.ca.read_bytes())
    headers = (("authorization", f"Bearer {service.token}"),)
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(service.address, credentials, options) as channel:
        watch = ClusterServiceStub(channel).WatchSupervisors
        for start in numbers[::_AT_ONCE]:
            apps = (f"app-{number}" for number in range(start, start + _AT_ONCE))
            streams = [watch(WatchSupervisorsRequest(app=app), metadata=headers) for app in apps]
            for stream in streams:
                next(stream)
            for stream in streams:
                stream.cancel()
        # The connection stays open, since closing it would end any watch that had been missed.
        with service.client() as client:
            try:
                wait_until(lambda: client.get_status().watch_count == 0, timeout=10)
            except TimeoutError:
                return client.get_status().watch_count
    return 0
