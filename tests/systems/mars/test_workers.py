"""Discovery and workers, on a cluster whose autoscaler is off. Each test leaves one worker."""

import os
import re
import signal

import pytest

from tests.support import SLEEP, eventually, is_running, run_cli
from tests.systems.mars.cluster import (
    APP,
    MEMORY,
    PATIENCE,
    Cluster,
    FrameworkError,
    Tasks,
    descendants,
)
from tests.systems.pools.agents import POOL, Agent

pytestmark = pytest.mark.timeout(600)

BY_HAND = "127.0.0.1:7778"
CLUSTERS = f'default_queue = "local/default"\n[clusters.local]\ndriver = "local"{POOL}'


@pytest.fixture(scope="module")
def cluster(framework, tmp_path_factory):
    with Cluster(framework, tmp_path_factory.mktemp(framework), service_config=CLUSTERS) as cluster:
        cluster.start_service()
        cluster.store_template()
        command = cluster.command("worker", BY_HAND, "--n-cpu", "1")
        cluster.spawn("worker", command, env={"WATCHBILL_ADDRESS": BY_HAND})
        cluster.until(lambda: "to have a ready supervisor" in cluster.log("worker"))
        cluster.start_supervisor()
        cluster.until(lambda: members(cluster).get(BY_HAND) == "ready")
        yield cluster
        assert "Traceback" not in cluster.service.log()


def members(cluster):
    return {each.address: each.state for each in cluster.client.list_members().members}


def assert_computes(cluster):
    ours, numpys = cluster.call("tensor")
    assert ours == pytest.approx(numpys)
    ours, pandases = cluster.call("dataframe")
    assert ours == pandases
    assert len(ours) == 5


def assert_takes_tasks(cluster, address, folder):
    folder.mkdir()
    tasks = Tasks(cluster, folder)
    pid = cluster.until(lambda: tasks.places().get(address))
    assert pid in descendants(cluster.client.get_node(APP, address).pid)
    tasks.finish()


def test_a_worker_that_started_first_finds_the_supervisor_and_computes(cluster):
    assert members(cluster) == {cluster.address: "ready", BY_HAND: "ready"}
    assert cluster.call("workers") == [BY_HAND]
    assert_computes(cluster)


def test_a_worker_is_requested_reconstructed_and_released(cluster, tmp_path):
    address = cluster.call("api", "request_worker", 1, MEMORY + 2**20)
    assert address in cluster.call("workers")
    assert cluster.call("size", address) == [1, MEMORY + 2**20]
    assert_takes_tasks(cluster, address, tmp_path / "before")
    assert_computes(cluster)

    before = cluster.client.get_node(APP, address)
    processes = {before.pid, *descendants(before.pid)}
    cluster.call("api", "reconstruct_worker", address)
    assert address in cluster.call("workers")
    after = cluster.client.get_node(APP, address)
    assert (after.id, after.incarnation) == (before.id, 2)
    assert not any(map(is_running, processes))
    assert_takes_tasks(cluster, address, tmp_path / "after")
    assert_computes(cluster)

    cluster.call("api", "release_worker", address)
    assert cluster.call("workers") == [BY_HAND]
    assert not is_running(after.pid)
    assert cluster.client.get_node(after.id).reason == "released"


def test_mars_hears_at_once_of_a_crash_and_the_command_line_mends_it(cluster, tmp_path):
    address = cluster.call("api", "request_worker")
    assert_computes(cluster)
    node = cluster.client.get_node(APP, address)
    os.kill(node.pid, signal.SIGKILL)
    # Mars's own timeout is 120 s.
    eventually(lambda: cluster.call("workers") == [BY_HAND], timeout=90)
    assert_computes(cluster)

    run_cli(cluster.service, "reconstruct", node.id, timeout=PATIENCE)
    assert address in cluster.call("workers")
    assert_takes_tasks(cluster, address, tmp_path / "tasks")
    assert_computes(cluster)

    run_cli(cluster.service, "release", node.id)
    eventually(lambda: cluster.call("workers") == [BY_HAND], timeout=90)


def test_a_worker_on_a_pool_takes_tasks_and_is_released(cluster, tmp_path):
    with Agent(cluster.service, tmp_path / "lab1", "lab1", "--cpu=1", "--memory=4GiB") as host:
        cluster.store_template(queue="lab/default")
        try:
            address = cluster.call("api", "request_worker", 1, MEMORY)
        finally:
            cluster.store_template()
        assert address in cluster.call("workers"), cluster.log()
        node = cluster.client.get_node(APP, address)
        assert node.host == host.name
        assert_takes_tasks(cluster, address, tmp_path / "tasks")
        cluster.call("api", "release_worker", address)
        assert cluster.call("workers") == [BY_HAND]
        assert not is_running(node.pid)


def test_a_request_that_times_out_gives_none_and_leaves_nothing(cluster):
    cluster.store_template(command=SLEEP)
    try:
        assert cluster.call("api", "request_worker", None, None, 1) is None
    finally:
        cluster.store_template()
    assert re.search(r"could not start a worker: .*\(timeout\)", cluster.log())
    assert cluster.client.list_nodes() == []


def test_errors_reach_the_caller_as_built_in_ones(cluster):
    for method in ("release_worker", "reconstruct_worker"):
        with pytest.raises(FrameworkError, match="watchbill: There is no node") as caught:
            cluster.call("api", method, BY_HAND)
        assert "builtins.RuntimeError" in caught.value.kinds
        assert not any(kind.startswith("watchbill") for kind in caught.value.kinds)
    assert cluster.call("workers") == [BY_HAND]


def test_a_lookup_address_with_no_app_stops_the_process_and_says_why(cluster):
    config = cluster.write_config("no-app.yml", cluster.service.address)
    process = cluster.spawn(
        "no-app", cluster.command("supervisor", "127.0.0.1:7779", config=config)
    )
    assert process.wait(PATIENCE) == 1
    assert "lookup_address: it names no app; write it as host:port/app" in cluster.log("no-app")


def test_request_workers_exists_on_xorbits_and_gives_all_or_none(cluster):
    if cluster.framework == "pymars":
        with pytest.raises(FrameworkError, match="no attribute 'request_workers'"):
            cluster.call("api", "request_workers", 2)
        return
    addresses = cluster.call("api", "request_workers", 2)
    assert len(addresses) == 2
    assert cluster.call("workers") == sorted([BY_HAND, *addresses])
    assert_computes(cluster)
    for address in addresses:
        cluster.call("api", "release_worker", address)

    cluster.store_template(command=SLEEP)
    try:
        with pytest.raises(FrameworkError, match="timeout") as caught:
            cluster.call("api", "request_workers", 2, 1)
    finally:
        cluster.store_template()
    assert "builtins.TimeoutError" in caught.value.kinds
    assert cluster.client.list_nodes() == []
