"""Mars's own autoscaler. These tests are one cluster's life, from no template to its end."""

import signal
import sys
import time

import pytest

from tests.support import is_running
from tests.systems.mars.cluster import APP, Cluster, Tasks, listening_addresses

pytestmark = pytest.mark.timeout(600)

AUTOSCALE = {
    "min_workers": 1,
    "max_workers": 2,
    "scheduler_backlog_timeout": 1,
    "worker_idle_timeout": 8,
}
FAILURE = "watchbill could not start a worker"


@pytest.fixture(scope="module")
def cluster(framework, tmp_path_factory):
    folder = tmp_path_factory.mktemp(framework)
    with Cluster(framework, folder, autoscale=AUTOSCALE) as cluster:
        cluster.start_service()
        cluster.start_supervisor()
        yield cluster
        assert "Exception occurred when try to auto scale" not in cluster.log()
        assert "Traceback" not in cluster.service.log()


def only_worker(cluster):
    """Waits until the cluster is at its least, and gives that node."""
    cluster.store_template()
    cluster.until(lambda: [node.state for node in cluster.client.list_nodes()] == ["ready"])
    [node] = cluster.client.list_nodes()
    cluster.until(lambda: cluster.call("workers") == [node.address])
    return node


def next_worker(cluster, first):
    return cluster.until(
        lambda: [node for node in cluster.client.list_nodes() if node.pid and node.id != first.id]
    )[0]


def assert_helps_and_one_is_released(cluster, node, tasks):
    cluster.until(lambda: cluster.client.get_node(node.id).address in tasks.places())
    assert len(tasks.places()) >= 2
    tasks.finish()
    kept = only_worker(cluster)
    for address in tasks.places().keys() - {kept.address}:
        released = cluster.client.get_node(APP, address)
        assert (released.state, released.reason) == ("finished", "released")
        assert not is_running(released.pid)


def test_requests_that_cannot_be_met_say_why_and_slow_down(cluster):
    cluster.until(lambda: f"{FAILURE}: The app 'mars' has no worker template" in cluster.log())
    began, earlier = time.monotonic(), cluster.log().count(FAILURE)

    cluster.store_template(command=[sys.executable, "-c", "raise SystemExit('no such module')"])
    cluster.until(lambda: "no such module" in cluster.log())
    assert "exited with status 1 before it was ready" in cluster.log()

    # The pauses are 1, 2, 4... seconds.
    later = cluster.log().count(FAILURE) - earlier
    assert 2 ** (later - 1) - 1 <= time.monotonic() - began
    assert only_worker(cluster).state == "ready"


def test_a_backlog_gets_a_worker_that_is_released_when_idle(cluster, tmp_path):
    first = only_worker(cluster)
    tasks = Tasks(cluster, tmp_path)
    assert_helps_and_one_is_released(cluster, next_worker(cluster, first), tasks)


def test_a_killed_service_loses_neither_the_computation_nor_the_loops(cluster, tmp_path):
    first = only_worker(cluster)
    tasks = Tasks(cluster, tmp_path)
    second = next_worker(cluster, first)
    cluster.service.kill()
    # A worker calls the service as soon as it listens.
    cluster.until(lambda: listening_addresses(second.pid))
    assert first.address in cluster.call("workers")
    cluster.service.start()

    assert_helps_and_one_is_released(cluster, second, tasks)
    survivor = cluster.client.get_node(second.id)
    assert survivor.pid == second.pid
    assert f"Requested new worker {survivor.address}" in cluster.log()

    assert cluster.supervisors() == [cluster.address]
    with cluster.client.register(None, "127.0.0.1:7780", state="ready"):
        cluster.until(lambda: "127.0.0.1:7780" in cluster.call("api", "get_supervisors"))
    assert "has another supervisor, at 127.0.0.1:7780" in cluster.log()
    cluster.until(lambda: cluster.call("api", "get_supervisors") == [cluster.address])


def test_an_interrupted_supervisor_takes_its_workers_with_it(cluster):
    worker = only_worker(cluster)
    cluster.supervisor.send_signal(signal.SIGINT)
    cluster.until(lambda: cluster.supervisor.poll() is not None)
    cluster.until(lambda: not cluster.client.list_nodes())
    assert cluster.client.get_node(worker.id).reason == "released"
    assert cluster.supervisors() == []
