"""What one refresh of the dashboard, and one scrape, cost a replica with many nodes.

With 10,000 ready nodes on the `dummy` driver, it times the HTTP request that the dashboard makes
each second, one of `/metrics`, and one of `/discovery/prometheus`.
"""

import urllib.request
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench, Trial, seconds, wait_until
from watchbill_server.testing import Service

_CONFIG = '[clusters.sim]\ndriver = "dummy"\nhosts = 100\nslots = 100'


def measure(bench: Bench) -> Iterator[Figure]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with Service(bench.folder, config=_CONFIG) as service, service.client() as client:
        headers = {"Authorization": f"Bearer {service.token}"}

        def get(path: str) -> bytes:
            with opener.open(urllib.request.Request(service.http + path, None, headers)) as answer:
                return bytes(answer.read())

        def timing(path: str) -> Trial:
            return lambda: seconds(lambda: get(path))

        client.request_workers("bench", 10_000, command=["true"])
        wait_until(lambda: b'state="ready"} 10000' in get("/metrics"), timeout=900, every=1)
        paths = ("/internal/overview", "/metrics", "/discovery/prometheus")
        refreshes, scrapes, discoveries = bench.interleave(*map(timing, paths), runs=21)
    yield Figure("A refresh of the dashboard, with 10,000 nodes", "s", refreshes, max_value=0.1)
    yield Figure("A scrape of `/metrics`", "s", scrapes)
    yield Figure("Their discovery by Prometheus", "s", discoveries)
