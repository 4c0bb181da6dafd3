import os
import signal
import sys

import psutil
import pytest

from tests.services import ForkedService
from tests.support import HTTP_SERVER, SLEEP, eventually, fetch, is_running, run_cli
from tests.systems.pools.agents import POOL, Agent
from watchbill import InvalidArgumentError, NodeState

ENDED = (NodeState.FINISHED, NodeState.FAILED)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """A pool of two hosts, whose logs go to a shared folder."""
    folder = tmp_path_factory.mktemp("pool")
    config = f'{POOL}folder = "{folder}/shared"\nqueues.default = {{}}\nqueues.one.total_nodes = 1'
    with (
        ForkedService(folder, config=f'default_queue = "lab/default"\n{config}') as service,
        Agent(
            service,
            folder / "a",
            "plain",
            *("--cpu=2", "--memory=1GiB", "--gpus=0"),
            env={"CUDA_VISIBLE_DEVICES": "7"},
        ),
        Agent(
            service,
            folder / "b",
            "gpu1",
            *("--cpu=2", "--memory=2GiB", "--resource", "ssd=yes"),
            env={"CUDA_VISIBLE_DEVICES": "3,5"},
        ),
    ):
        yield service
        assert "Traceback" not in service.log(), service.log()


@pytest.fixture(autouse=True)
def _idle_hosts(client):
    eventually(lambda: not client.list_jobs())


def logs(client, node):
    return b"".join(chunk.data for chunk in client.stream_logs(node.app, node.id)).decode()


def until(client, node, condition):
    return eventually(lambda: condition(seen := client.get_node(node.id, usage=True)) and seen)


def ask(client, app, count=1, command=SLEEP, **options):
    return client.request_workers(app, count, command=command, **options).nodes


def test_a_node_serves_is_measured_and_is_released(client, app):
    node = client.request_worker(app, command=HTTP_SERVER, memory_bytes="256MiB")
    assert (node.host, node.queue) == ("plain", "lab/default")
    assert "Directory listing" in fetch(node.address)
    until(client, node, lambda seen: seen.used_memory_bytes)
    eventually(lambda: "GET /" in logs(client, node))
    host = client.list_hosts("lab")[1]
    assert (host.name, host.free_cpu, host.free_memory_bytes) == ("plain", 1, 768 * 2**20)
    client.release_worker(app, node.id)
    assert not is_running(node.pid)
    eventually(lambda: client.list_hosts("lab")[1].free_cpu == 2)


def test_each_node_has_its_own_gpus_and_no_credential_of_the_agent(client, app, service):
    says = ["sh", "-c", 'echo "[$CUDA_VISIBLE_DEVICES]"; env; exec sleep 600']
    nodes = [
        *ask(client, app, 2, says, gpus=1, cpu=0.5),
        *ask(client, app, 1, says, resources={"ssd": "yes"}),
        *ask(client, app, 1, says, preferred_hosts=["plain"]),
    ]
    said = [eventually(lambda node=node: logs(client, node)) for node in nodes]
    assert [text.split()[0] for text in said] == ["[3]", "[5]", "[]", "[]"]
    assert all(service.token not in logs(client, node) for node in nodes)


def test_a_node_that_fits_no_host_says_why_and_holds_up_no_other(client, app):
    [large] = ask(client, app, gpus=4)
    waiting = until(client, large, lambda seen: seen.reason == "waiting_for_host")
    assert "it needs 4 GPU, and the largest has 2 GPU" in waiting.message
    assert "4 GPU" in client.check_request(app, command=SLEEP, gpus=4).message
    assert client.check_request(app, command=SLEEP).feasibility == "now"
    assert client.request_worker(app, command=HTTP_SERVER).state is NodeState.READY
    with pytest.raises(InvalidArgumentError, match="image"):
        ask(client, app, image="python:3")


def test_a_set_waits_whole_and_is_not_overtaken_from_another_queue(client, app):
    [first] = ask(client, app)
    until(client, first, lambda seen: seen.pid)
    made = client.create_node_set(app, 4, command=SLEEP, queue="lab/default")
    [later] = ask(client, app, queue="lab/one")
    for node in (*made.nodes, later):
        until(client, node, lambda seen: seen.reason == "waiting_for_host")
    client.release_worker(app, first.id)
    ranks = client.wait_node_set(app, made.id).nodes
    assert [node.host for node in ranks] == ["plain", "plain", "gpu1", "gpu1"]
    assert client.get_node(app, later.id).state is NodeState.PENDING
    ran = client.run_command(app, made.id, command=["sh", "-c", "exit {wb:local_rank}"])
    assert [one.exit_code for one in ran] == [0, 1, 0, 1]
    os.kill(psutil.Process(ranks[3].pid).parent().ppid(), signal.SIGKILL)
    assert {until(client, node, lambda n: n.state in ENDED).state for node in ranks} == {"failed"}
    assert not any(is_running(node.pid) for node in ranks)
    until(client, later, lambda seen: seen.pid)


def test_a_queues_totals_hold(client, app):
    _, second = ask(client, app, 2, queue="lab/one")
    until(client, second, lambda seen: seen.reason == "waiting_for_quota")


def test_a_node_that_waits_for_room_keeps_its_share_of_the_total(client, app):
    [busy], [first] = ask(client, app, gpus=2), ask(client, app, gpus=1, queue="lab/one")
    [later] = ask(client, app, queue="lab/one")
    assert not until(client, later, lambda n: n.pid or n.reason == "waiting_for_quota").pid
    client.release_worker(app, busy.id)
    until(client, first, lambda seen: seen.pid)


def test_a_sweep_runs_each_command_once(client, app, tmp_path):
    nodes = ask(client, app, 30, ["sh", "-c", f"echo {{wb:index}} >> {tmp_path}/ran"])
    assert {until(client, node, lambda n: n.state in ENDED).state for node in nodes} == {"finished"}
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(30))


def test_a_walltime_is_enforced_and_a_long_log_is_kept_whole(client, app):
    says = "import time; print('x' * 3_000_000); time.sleep(600)"
    [node] = ask(client, app, command=[sys.executable, "-Sc", says], walltime="2s")
    assert until(client, node, lambda seen: seen.state in ENDED).reason == "walltime"
    assert len(logs(client, node)) == 3_000_001


def test_a_drained_host_keeps_its_nodes_and_takes_no_other(client, app, service):
    [running] = ask(client, app, gpus=1)
    until(client, running, lambda seen: seen.pid)
    assert "unavailable (draining)" in run_cli(service, "hosts", "lab", "--drain", "gpu1").stdout
    [waiting] = ask(client, app, gpus=1)
    until(client, waiting, lambda seen: seen.reason == "waiting_for_host")
    client.resume_host("lab", "gpu1")
    until(client, waiting, lambda seen: seen.pid)
    assert is_running(client.get_node(app, running.id).pid)


def test_an_app_is_kept_and_its_unhealthy_node_is_restarted(client, app):
    health = {"check": "http:/", "every": "0.2s", "timeout": "0.2s", "restart_after": 2}
    worker = {"command": HTTP_SERVER, "count": 1, "health": health, "stop_grace": "1s"}
    client.apply_app(app, workers={"default": worker})
    [node] = eventually(lambda: [one for one in client.list_nodes(app) if one.state == "ready"])
    os.kill(node.pid, signal.SIGSTOP)
    eventually(
        lambda: [n for n in client.list_nodes(app) if n.state == "ready" and n.pid != node.pid]
    )
    assert not is_running(node.pid)


def test_a_node_is_warned_before_its_walltime(client, app):
    saves = ["sh", "-c", "trap 'echo saved; exit 0' USR1; sleep 600 & wait"]
    [node] = ask(client, app, command=saves, walltime="60s", warn="USR1@59s")
    ended = until(client, node, lambda seen: seen.state in ENDED)
    assert (ended.state, ended.log_tail) == ("finished", "saved\n")
