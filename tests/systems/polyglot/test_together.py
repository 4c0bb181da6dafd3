"""All three examples at once, with Python looking on."""

import os
import signal
import sys

import pytest

from tests.etcd_server import EtcdServer
from tests.support import SLEEP, eventually
from tests.systems.polyglot.idling import PYTHON_WATCH
from tests.systems.polyglot.programs import PATIENCE, Program, environment

PYTHON = "127.0.0.1:9000"
ONE_NODE_AT_A_TIME = """
[clusters.local]
driver = "local"
[clusters.local.queues.default]
total_nodes = 1
"""


def addresses(group):
    return [example.address for example in group]


def python_watch(service, app):
    return Program([sys.executable, "-c", PYTHON_WATCH], env=environment(service, app))


def assert_each_resumed_its_session(group, earlier):
    for example, sessions in zip(group, earlier, strict=True):
        assert example.until_said("session", times=len(sessions) + 1) == sessions[0]


def sessions_of(group):
    return [example.until(lambda example=example: example.said("session")) for example in group]


def assert_nobody_was_missed(watch, lists_before, group):
    sure = [each for each in watch.said("supervisors")[lists_before:] if "stale" not in each]
    assert all(set(addresses(group)) <= set(each.split()) for each in sure), sure


def fill_the_queue_and_start(examples, service, client):
    blocker = client.request_worker("blocker", command=SLEEP)
    group = examples.start_all(service, "demo")
    eventually(lambda: len(client.list_nodes("demo")) == len(group), PATIENCE)
    return blocker, group


def test_go_java_node_and_python_see_one_another(service, client, app, examples):
    group = examples.start_all(service, app)
    with python_watch(service, app) as python, client.register(app, PYTHON, state="ready"):
        for watcher in (*group, python):
            watcher.until_it_sees([PYTHON, *addresses(group)])
        while group:
            group.pop().interrupt()
            for watcher in (*group, python):
                watcher.until_it_sees([PYTHON, *addresses(group)])


def test_heartbeats_keep_them_listed_and_they_return_after_a_silence(service, app, examples):
    with python_watch(service, app) as python:
        awake = examples.start_all(service, app)
        python.until_it_sees(addresses(awake))
        lists_before = len(python.said("supervisors"))
        # These join later, so by the time they expire, the others have outlived their own TTL.
        frozen = examples.start_all(service, app)
        python.until_it_sees(addresses(awake + frozen))
        earlier = sessions_of(frozen)
        for example in frozen:
            example.process.send_signal(signal.SIGSTOP)
        python.until_it_sees(addresses(awake))

        for example in frozen:
            example.process.send_signal(signal.SIGCONT)
        assert_each_resumed_its_session(frozen, earlier)
        python.until_it_sees(addresses(awake + frozen))
        assert_nobody_was_missed(python, lists_before, awake)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_sessions_watches_and_requests_resume_after_a_restart(ending, own_service, examples):
    service = own_service(config=ONE_NODE_AT_A_TIME)
    with service.client() as client:
        blocker, group = fill_the_queue_and_start(examples, service, client)
        waiting = {node.id for node in client.list_nodes("demo")}
        earlier = sessions_of(group)

        getattr(service, ending)()
        for example in group:
            example.until_said("retrying")
        service.start()

        assert_each_resumed_its_session(group, earlier)
        with client.register("demo", PYTHON, state="ready"):
            for example in group:
                example.until_it_sees([PYTHON, *addresses(group)])
        client.release_worker(blocker.id)
        assert {example.until_said("released") for example in group} == waiting
        assert {node.id for node in client.list_nodes("demo", include_ended=True)} == waiting
        assert all(example.said("worker")[0].endswith("answered 200") for example in group)


def test_an_interrupt_releases_a_request_that_is_still_waiting(own_service, examples):
    service = own_service(config=ONE_NODE_AT_A_TIME)
    with service.client() as client:
        _, group = fill_the_queue_and_start(examples, service, client)
        for example in group:
            example.interrupt()
        nodes = client.list_nodes("demo", include_ended=True)
        assert [node.reason for node in nodes] == ["released"] * len(group)


@pytest.fixture
def etcd(tmp_path):
    with EtcdServer(tmp_path / "etcd") as etcd:
        yield etcd


def test_they_leave_a_frozen_replica_unnoticed(etcd, own_service, examples):
    other, first = (own_service(args=["--etcd", etcd.url]) for _ in range(2))
    group = examples.start_all(first, "demo", WATCHBILL_SERVER=f"{first.address},{other.address}")
    with python_watch(other, "demo") as python, other.client() as client:
        for example in group:
            example.until_said("released")
        python.until_it_sees(addresses(group))
        lists_before, earlier = len(python.said("supervisors")), sessions_of(group)

        os.kill(first.pid, signal.SIGSTOP)
        assert_each_resumed_its_session(group, earlier)
        with client.register("demo", PYTHON, state="ready"):
            for watcher in (*group, python):
                watcher.until_it_sees([PYTHON, *addresses(group)])
        assert_nobody_was_missed(python, lists_before, group)
        first.kill()
