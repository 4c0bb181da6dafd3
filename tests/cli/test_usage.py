"""What a node's tree uses, while it runs and after it ends."""

import json
import sys

import pytest

from tests.support import eventually
from watchbill_server.controllers.cluster.start_estimates import with_estimate
from watchbill_server.drivers import Handle, JobState, Observation, Wait
from watchbill_server.model import node_state
from watchbill_server.records.records_pb2 import NodeRecord

MIB = 2**20
# Three processes share 40 MiB, and two hold 30 MiB more each. One of those is an orphan.
TREE = """
import os, time
def work():
    own = b"y" * 30 * 2**20
    while time.process_time() < 0.3:
        pass
    time.sleep(600)
shared = b"x" * 40 * 2**20
if not os.fork():
    work()
if not os.fork():
    os.setsid()
    os._exit(0) if os.fork() else work()
time.sleep(600)
"""


def test_the_whole_tree_counts_and_shared_memory_counts_once(client, app, cli):
    node = client.request_worker(app, command=[sys.executable, "-Sc", TREE], memory_bytes="1GiB")

    def used():
        seen = client.get_node(node.id, usage=True)
        return (seen.cpu_seconds or 0) >= 0.55 and seen.used_memory_bytes > 100 * MIB and seen

    live = eventually(used)
    assert live.used_memory_bytes <= live.peak_memory_bytes < 130 * MIB
    assert client.get_node(node.id) == node and node.cpu_seconds is None
    assert "MiB of 1 GiB" in cli("ls", app, "--usage").stdout
    assert json.loads(cli("describe", node.id, "--json").stdout)["cpu_seconds"] >= 0.55
    client.reconstruct_worker(app, node.id)
    (ended,) = client.release_worker(app, node.id)
    assert ended.started_at >= ended.queued_at > live.started_at >= live.created_at
    assert ended.cpu_seconds is not None and ended.used_memory_bytes is None


def test_a_command_that_ends_before_any_sample_has_its_figures(client, app, cli):
    script = "import time\nb'x' * 80 * 2**20\nwhile time.process_time() < 0.05: pass"
    (node,) = client.request_workers(app, command=[sys.executable, "-Sc", script]).nodes
    eventually(lambda: client.get_node(node.id).state == "finished")
    ended = client.get_node(node.id)
    assert ended.cpu_seconds >= 0.05 and 80 * MIB < ended.peak_memory_bytes < 110 * MIB
    shown = {line.partition(":")[0] for line in cli("describe", node.id).stdout.splitlines()}
    assert {"waited", "ran", "cpu time", "peak memory"} <= shown


@pytest.mark.parametrize(
    ("stored", "given", "waits_for", "expected"),
    [
        (0, 4600, Wait.RESOURCES, 4600),
        (4600, 4900, Wait.RESOURCES, 4600),
        (4600, 9000, Wait.RESOURCES, 9000),
        (4600, None, Wait.RESOURCES, 4600),
        (4600, None, Wait.HOLD, 0),
        (0, 1000, Wait.RESOURCES, 0),
    ],
)
def test_an_estimate_is_stored_only_once_it_has_moved_far(stored, given, waits_for, expected):
    record = NodeRecord(node={"state": node_state.SUBMITTED})
    if stored:
        record.node.estimated_start_at.FromSeconds(stored)
    seen = Observation(
        Handle("t", "1"), JobState.QUEUED, waits_for=waits_for, estimated_start_at=given
    )
    after = with_estimate(record, seen, now=1000)
    assert after.node.estimated_start_at.seconds == expected
    assert (after is record) == (expected == stored)
