"""What outlives the service, and the three timers that end a node without being asked."""

import os
import signal
import subprocess
import sys

import pytest

from tests.support import HTTP_SERVER, SLEEP, eventually, fetch, is_running
from tests.workers import in_state, marking, starts


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_promise_4_nodes_survive_a_restart(own_service, tmp_path, ending):
    service = own_service(warm=True)
    command = marking(tmp_path / "starts", *HTTP_SERVER)
    with service.client() as client:
        before = [client.request_worker("demo", command=command) for _ in range(3)]
        getattr(service, ending)()
        assert all(fetch(node.address) for node in before)
        assert ("leaving 3 nodes running (demo: 3)" in service.log()) == (ending == "stop")
        service.start()
        after = client.list_nodes("demo")
        assert [(n.id, n.pid, n.address) for n in after] == [
            (n.id, n.pid, n.address) for n in before
        ]
        assert client.reconstruct_worker(before[0].id).address == before[0].address
        assert client.delete_app("demo").released_count == 3
    assert starts(tmp_path / "starts") == 4
    assert not any(is_running(node.pid) for node in before)


def test_what_ended_while_the_service_was_down_is_reported_and_gives_back_its_quota(own_service):
    service = own_service(
        config="[clusters.local]\ndriver='local'\n[clusters.local.queues.two]\ntotal_nodes=2"
    )
    with service.client() as client:
        exits, vanishes = (client.request_worker("demo", command=SLEEP) for _ in range(2))
        [waits] = client.request_workers("demo", command=SLEEP).nodes
        service.kill()
        os.kill(exits.pid, signal.SIGTERM)
        os.kill(int(vanishes.job_id), signal.SIGKILL)
        eventually(lambda: not is_running(vanishes.pid))
        service.start()
        assert in_state(client, exits, "failed").exit_code == 128 + signal.SIGTERM
        assert in_state(client, vanishes, "failed").reason == "job_ended"
        in_state(client, waits, "ready")


def test_runners_find_a_service_that_comes_back_on_another_address(own_service):
    service = own_service(warm=True)
    with service.client() as client:
        node = client.request_worker("demo", command=HTTP_SERVER)
    service.stop()
    service.args = ["--listen=[::1]:0"]
    with service.start().client() as client:
        assert client.reconstruct_worker(node.id).incarnation == 2


@pytest.mark.slow
def test_a_silent_runner_is_shown_and_then_lost(own_service):
    service = own_service(config="lost_after='6s'\nstop_grace='1s'")
    with service.client() as client:
        silent, healthy = (client.request_worker("demo", command=SLEEP) for _ in range(2))
        # Frozen while the service is away, it never calls the next one.
        service.stop()
        os.kill(int(silent.job_id), signal.SIGSTOP)
        service.start()
        eventually(lambda: client.get_node(silent.id).reason == "runner_silent")
        assert in_state(client, silent, "failed").reason == "lost"
        assert not is_running(silent.pid)
        assert client.get_node(healthy.id).state == "ready"


def test_orphans_are_released_and_other_nodes_are_not(own_service):
    service = own_service(config="orphan_grace='1s'")
    owner_program = (
        "import time, watchbill\n"
        f"with watchbill.Client() as c, c.workers('owned', command={SLEEP}) as workers:\n"
        "    workers.wait(); print(flush=True); time.sleep(600)"
    )
    with (
        service.client() as client,
        client.workers("kept", command=SLEEP) as kept,
        subprocess.Popen(
            [sys.executable, "-c", owner_program], env=service.env, stdout=subprocess.PIPE
        ) as owner,
    ):
        try:
            never_supervised = client.request_worker("alone", command=SLEEP)
            with client.register("led", "boss:1", state="ready"):
                led = client.request_worker("led", command=SLEEP)
                owner.stdout.readline()
            [owned] = client.list_nodes("owned")
        finally:
            owner.kill()
        for orphan in (led, owned):
            assert in_state(client, orphan, "finished").reason == "orphaned"
            assert not is_running(orphan.pid)
        kept.wait()
        assert client.get_node(never_supervised.id).state == "ready"
