"""What single calls cost when the service holds ten times as many apps, nodes and events.

The replica keeps 1,000 apps of 10 `dummy` nodes, and so also holds 10,000 ended nodes and about
100,000 events. The row times one `request_worker` until ready, one published event until a watcher
has it, a page of 100 nodes or events, and the replica's start with its etcd. The baseline has a
tenth of each.
"""

import contextlib
import functools
import itertools
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, resident_mb, seconds, wait_until
from tests.api.wire import stub_of
from watchbill.v1.cluster_pb2 import ListNodesRequest
from watchbill_server.testing import Service

_CONFIG = """
limits = { ended_nodes = 100000, events = 200000 }
[clusters.pretend]
driver = "dummy"
hosts = 1100
slots = 10
"""
_NODES_AN_APP = 10
_PAGE = 100


class _Filled(contextlib.ExitStack):
    """Each app's nodes were started, dropped and started again, which makes about 100 events."""

    def __init__(self, folder: Path, apps: int) -> None:
        super().__init__()
        self.service = self.enter_context(Service(folder, config=_CONFIG))
        self.client = client = self.enter_context(self.service.client())
        self.stub = self.enter_context(stub_of(self.service))
        for count in (_NODES_AN_APP, 0, _NODES_AN_APP):
            for number in range(apps):
                worker = {"command": ["true"], "count": count}
                client.apply_app(f"app-{number}", workers={"default": worker})
            for number in range(apps):
                client.wait_app(f"app-{number}")
        self.events = self.enter_context(client.watch_events("probe", from_now=True))

    def request(self) -> float:
        began = time.perf_counter()
        node = self.client.request_worker("probe", command=["true"])
        took = time.perf_counter() - began
        self.client.release_worker(node.id)
        return took

    def change(self) -> float:
        began = time.perf_counter()
        event = self.client.publish_event("probe", "bench.change")
        wait_until(lambda: next(self.events) == event, every=0)
        return time.perf_counter() - began

    def page_of_nodes(self) -> float:
        return seconds(lambda: self.stub.ListNodes(ListNodesRequest(page_size=_PAGE)))

    def page_of_events(self) -> float:
        with self.client.watch_events(follow=False) as events:
            return seconds(lambda: list(itertools.islice(events, _PAGE)))

    def restart(self) -> float:
        self.service.stop()
        return seconds(self.service.start)


def measure(bench: Bench) -> Iterator[Figure]:
    def at_random(trial: Callable[[_Filled], float], filled: _Filled) -> float:
        # So that no trial falls in step with a poll, or with a watch's pause between messages.
        time.sleep(0.1 + random.random() / 5)
        return trial(filled) * 1000

    work, against = "1,000 apps, 10,000 nodes, 100,000 events", "a tenth of each"
    with (
        _Filled(bench.folder / "large", 1000) as large,
        _Filled(bench.folder / "small", 100) as small,
    ):
        for name, trial, runs, most in (
            ("one request", _Filled.request, 15, 2),
            ("one change", _Filled.change, 31, 2),
            ("a page of nodes", _Filled.page_of_nodes, 31, 2),
            ("a page of events", _Filled.page_of_events, 15, 2),
            ("start-up", _Filled.restart, 3, 10),
        ):
            if trial is _Filled.restart:
                sizes = ([resident_mb(one.service.pid)] for one in (large, small))
                yield Figure(f"{work}: memory", "MB", next(sizes), next(sizes), against, 10)
            trials = (functools.partial(at_random, trial, one) for one in (large, small))
            ours, baseline = bench.interleave(*trials, runs=runs, warm_up=False)
            yield Figure(f"{work}: {name}", "ms", ours, baseline, against, max_ratio=most)
