"""Whether one pass of the reconciler costs no more than its nodes require.

A pass is one poll of the `dummy` driver and one plan that looks at every job, as after a takeover.
It reads the records that a real service stored for 1,000 ready nodes, and nothing needs writing.
The baseline is 100 nodes.
"""

import asyncio
import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, Trial, seconds, wait_until
from watchbill_server.config import load_config
from watchbill_server.controllers.cluster.dirty_jobs import all_tags
from watchbill_server.controllers.cluster.job_sync import PlanConfig
from watchbill_server.controllers.cluster.observed import KnownJobs, ObservedState, take_poll
from watchbill_server.controllers.cluster.plan import plan
from watchbill_server.drivers import Site
from watchbill_server.model import tags
from watchbill_server.model.clusters import HostAffinity
from watchbill_server.store.connect import open_store
from watchbill_server.store.control_loop import Pass
from watchbill_server.store.etcd.client import Connection
from watchbill_server.store.state import State
from watchbill_server.testing import Service

_CONFIG = '[clusters.pretend]\ndriver = "dummy"\nhosts = 125'
_RULES = PlanConfig(
    "pretend",
    HostAffinity(),
    simulated=True,
    settle_time=2,
    lost_after=300,
    give_up_after=86400,
    stop_grace=10,
)


def measure(bench: Bench) -> Iterator[Figure]:
    with contextlib.closing(asyncio.new_event_loop()) as loop:
        trials = [_one_pass(loop, bench.folder / str(count), count) for count in (1000, 100)]
        large, small = bench.interleave(*trials, runs=51)
    yield Figure("One reconcile pass, 1,000 nodes", "ms", large, small, "100 nodes", max_ratio=12)


def _one_pass(loop: asyncio.AbstractEventLoop, folder: Path, count: int) -> Trial:
    """A pass over the records that a real service has stored for so many ready nodes."""
    with Service(folder, config=_CONFIG) as service, service.client() as client:
        client.request_workers("bench", count, command=["true"])
        wait_until(lambda: {node.state for node in client.list_nodes()} == {"ready"}, every=0.5)
        state = loop.run_until_complete(_stored_state(service))
    cluster = load_config(folder / "config.toml").clusters["pretend"]
    prefix = tags.tag_prefix(state.installation, "pretend")
    driver = cluster.driver(Site("pretend", prefix, folder, cluster.options, cluster.queues))

    async def reconcile() -> None:
        observed = ObservedState(poll=await take_poll(KnownJobs(state, "pretend"), driver))
        every_job = Pass(all_tags(state, "pretend"), time.time())
        decided = plan(state, _RULES, observed, every_job, str)
        if decided.changes or decided.cancels:
            raise RuntimeError("The cluster had not settled.")

    return lambda: seconds(lambda: loop.run_until_complete(reconcile())) * 1000


async def _stored_state(service: Service) -> State:
    connection = Connection([f"unix:{service.state_dir}/etcd/client:0"])
    async with open_store(connection, "watchbill/") as store:
        return store.state
