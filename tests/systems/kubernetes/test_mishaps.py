"""Each way in which a pod, the API or a replica fails, brought about for real."""

import re

from tests.etcd_server import EtcdServer
from tests.support import SLEEP, fetch
from tests.systems.batch.user import SAYS_GOODBYE, until
from tests.systems.kubernetes.cluster import BUSYBOX, HOST
from tests.systems.kubernetes.user import (
    BARE_PYTHON,
    HTTP_SERVER,
    LISTEN,
    PodUser,
    bare_pod,
    config_for,
    manifest,
)


def test_an_image_that_is_missing_or_unusable(user):
    images = ("localhost/nonesuch:1", "No Name", BUSYBOX, BARE_PYTHON)
    asked = [user.ask(image=image)[0] for image in images]
    missing, misnamed, no_python, no_packages = map(user.until_ended, asked)
    assert (missing.reason, misnamed.reason) == ("image_missing", "image_missing")
    assert "localhost/nonesuch:1" in missing.scheduler_reason
    assert (no_python.reason, no_packages.reason) == ("image_unusable", "image_unusable")
    assert "python3" in no_python.log_tail and "lacks grpcio" in no_packages.log_tail


def test_memory_and_time_run_out(user):
    hog = ["python3", "-c", "import time; time.sleep(1); b'x' * 2**30"]
    asked = [*user.ask(1, hog, memory_bytes="128MiB"), *user.ask(memory_bytes="12MiB")]
    asked += user.ask(walltime=5)
    command, runner, late = map(user.until_ended, asked)
    assert (command.reason, runner.reason) == ("out_of_memory", "out_of_memory")
    assert (runner.scheduler_reason, late.reason) == ("OOMKilled", "walltime")


def test_pods_that_are_evicted_or_deleted_get_their_grace_and_their_reason(user):
    evicted, deleted = nodes = [user.until(n, state="ready") for n in user.ask(2, SAYS_GOODBYE)]
    until(lambda: all("up" in user.log(node) for node in nodes))
    user.scheduler.evict("default", evicted.job_id)
    user.scheduler.call("DELETE", f"namespaces/default/pods/{deleted.job_id}")
    ended = [user.until_ended(node) for node in nodes]
    assert [node.reason for node in ended] == ["evicted", "cancelled"]
    assert all("goodbye" in node.log_tail for node in ended), ended


def test_pods_that_the_kubelet_rejects_say_why_and_are_replaced(user):
    """The test is their scheduler, and overfills the host as one with a stale view does."""
    cluster, pods = user.scheduler, "namespaces/default/pods"

    def place_and_look():
        for pod in user.pods():
            if not pod["spec"].keys() & {"nodeName", "schedulingGates"}:
                name = pod["metadata"]["name"]
                binding = manifest("Binding", name, target={"name": HOST})
                cluster.call("POST", f"{pods}/{name}/binding", binding)
        return user.nodes()

    cluster.call("POST", pods, bare_pod("full", SLEEP, cpu="5"))
    try:
        until(lambda: cluster.call("GET", f"{pods}/full")["status"]["phase"] == "Running")
        options = {"command": ["sh", "-c", "echo once; exec sleep 600"], "queue": "by-hand"}
        user.ask(cpu=1, **options)
        user.client.create_node_set(user.app, 2, cpu=0.6, **options)  # One of these fits.
        told = re.compile(f"OutOfcpu.*on {HOST}.*submitted again")
        until(lambda: all(told.search(node.message) for node in place_and_look()))
    finally:
        cluster.call("DELETE", f"{pods}/full")
    until(lambda: [node.state for node in place_and_look()] == ["ready"] * 3)
    until(lambda: [user.log(node) for node in user.nodes()] == ["once\n"] * 3)
    assert [node.incarnation for node in user.nodes()] == [1] * 3


def test_a_quota_refuses_a_whole_set_and_a_third_node(user):
    quota = "namespaces/rationed/resourcequotas/two"
    until(lambda: user.scheduler.call("GET", quota)["status"].get("used") == {"pods": "0"})
    made = user.client.create_node_set(user.app, 3, command=SLEEP, queue="rationed")
    assert "over_quota" in {user.until_ended(node).reason for node in made.nodes}
    user.until_nothing_is_left()
    until(lambda: user.scheduler.call("GET", quota)["status"]["used"] == {"pods": "0"})
    nodes = user.ask(3, queue="rationed")
    until(lambda: len(user.nodes("ready")) == 2)
    (refused,) = [seen for node in nodes if (seen := user.now(node)).state != "ready"]
    assert refused.reason == "over_quota" and "exceeded quota: two" in refused.message


def test_a_secret_goes_with_its_pod_while_the_service_is_down(user):
    node = user.request()
    user.service.kill()
    try:
        user.scheduler.call("DELETE", f"namespaces/default/pods/{node.job_id}")
        until(lambda: not user.pods() and not user.secrets())
    finally:
        user.service.start()
    assert user.until_ended(node).state == "failed"


def test_the_api_goes_away_and_comes_back(user):
    kept, released = (user.until(node, state="ready") for node in user.ask(2, HTTP_SERVER))
    user.scheduler.kill_api()
    try:
        (asked,) = user.ask()
        assert "cannot be reached" in user.until(asked, reason="scheduler_unreachable").message
        user.client.release_worker(user.app, released.id, no_wait=True)
        user.until(released, state="finished")
        assert fetch(kept.address)
    finally:
        user.scheduler.start_api()
    asked = user.until(asked, state="ready")
    until(lambda: user.jobs() == {kept.job_id, asked.job_id})
    assert (user.now(kept).state, user.now(kept).pid) == ("ready", kept.pid)


def test_a_replica_is_killed_with_pods_running_and_more_asked_for(cluster, own_service, tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd:
        options = {"config": config_for(cluster.kubeconfig), "args": [*LISTEN, "--etcd", etcd.url]}
        first = own_service(**options)
        until(lambda: "drives the cluster" in first.log())
        second = own_service(**options)
        with second.client() as client:
            user = PodUser(second, client, cluster, "demo")
            says_once = ["sh", "-c", "echo once; exec sleep 600"]
            before = user.request(says_once)
            user.ask(3, says_once)
            first.kill()
            until(lambda: len(user.nodes("ready")) == 4)
            until(lambda: user.jobs() == {node.job_id for node in user.nodes()})
            assert [user.log(node) for node in user.nodes()] == ["once\n"] * 4
            assert user.now(before).pid == before.pid
            client.delete_app(user.app)
            user.until_nothing_is_left()
        second.stop()
