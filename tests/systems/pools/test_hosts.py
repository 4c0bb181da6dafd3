"""Hosts that restart, reboot, fall silent and are removed."""

import shutil
import signal

import psutil
import pytest

from tests.services import patched
from tests.support import SLEEP, eventually, is_running
from tests.systems.pools.agents import POOL
from watchbill import NodeState

ENDED = (NodeState.FINISHED, NodeState.FAILED)
SOON_SILENT = {"controllers.cluster.pool_jobs._SILENT_AFTER": 0.5}


def until(client, node, condition):
    return eventually(lambda: condition(seen := client.get_node(node.id)) and seen)


def on(client, host, command=SLEEP, count=1, **options):
    nodes = client.request_workers("app", count, command=command, resources={"is": host}, **options)
    return [until(client, node, lambda seen: seen.state == "ready") for node in nodes.nodes]


def named(join, service, *names):
    return [join(service, name, "--cpu=4", f"--resource=is={name}") for name in names]


def states(client):
    return {host.name: host.scheduler_state for host in client.list_hosts("lab")}


def test_restarting_an_agent_or_the_service_stops_no_node(own_service, join, tmp_path):
    service = own_service(config=POOL)
    [agent], client = named(join, service, "a"), service.client()
    awaits_file = ["sh", "-c", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo bye; exit 3"]
    [stays, killed], [exits] = on(client, "a", count=2), on(client, "a", awaits_file)
    assert "an agent already runs" in agent.run().stderr
    agent.stop(signal.SIGKILL)
    (tmp_path / "go").touch()
    psutil.Process(killed.pid).parent().parent().kill()
    eventually(lambda: not is_running(exits.pid))
    agent.start()
    ended = until(client, exits, lambda seen: seen.state in ENDED)
    assert (ended.reason, ended.exit_code, ended.log_tail) == ("exited", 3, "bye\n")
    assert until(client, killed, lambda seen: seen.state in ENDED).reason == "job_ended"
    service.kill()
    agent.stop()
    agent.spawn()
    eventually(lambda: "trying again" in agent.log())
    service.start()
    eventually(lambda: states(client) == {"a": ""})
    [forker] = psutil.Process(agent.process.pid).children()
    forker.kill()
    on(client, "a")
    after = client.get_node(stays.id)
    assert (after.state, after.pid, after.incarnation) == ("ready", stays.pid, 1)
    client.delete_app("app")
    eventually(lambda: not client.list_jobs() and not list(agent.state.glob("runners/*/*")))


def test_agents_move_to_another_replica(own_service, own_etcd, join):
    args = [f"--etcd={own_etcd().url}"]
    first, second = (own_service(config=POOL, args=args) for _ in range(2))
    named(join, first, "a")
    client = second.client()
    [node] = on(client, "a", ["sh", "-c", "echo hello; exec sleep 600"])
    assert next(iter(client.stream_logs(node.id, follow=True))).data == b"hello\n"
    first.stop()
    on(client, "a")
    assert is_running(node.pid)
    client.cancel_job(node.job_id)
    assert until(client, node, lambda seen: seen.state in ENDED).reason == "cancelled"
    assert not is_running(node.pid)


def test_a_reboot_loses_that_hosts_nodes_and_a_removal_ends_the_others(own_service, join):
    service = own_service(config=POOL)
    (a, b), client = named(join, service, "a", "b"), service.client()
    [lost], [spared] = on(client, "a"), on(client, "b")
    [again] = on(client, "a", restart_on=["host_failed"])
    a.power_off()
    a.start()
    ended = until(client, lost, lambda seen: seen.state in ENDED)
    assert (ended.reason, ended.scheduler_reason) == ("host_failed", "a has restarted")
    until(client, again, lambda seen: (seen.incarnation, seen.state) == (2, "ready"))
    assert client.get_node(spared.id).state == "ready"
    client.remove_host("lab", "b")
    assert b.process.wait(30) == 0
    assert (client.get_node(spared.id).reason, is_running(spared.pid)) == ("cancelled", False)
    assert states(client) == {"a": ""}


@pytest.mark.slow
def test_a_silent_host_holds_its_nodes_until_it_returns_or_is_removed(own_service, join, tmp_path):
    config = f'lost_after = "2s"\n{POOL}queues.default.total_nodes = 5'
    service = own_service(config=config, env=patched(tmp_path, SOON_SILENT))
    (a, b), client = named(join, service, "a", "b"), service.client()
    # Most runners fall silent, but too few hosts for that to count as a fault of the network.
    on_a, [on_b] = on(client, "a", count=3, restart_on=["host_failed"]), on(client, "b")
    a.process.send_signal(signal.SIGSTOP)
    [unbegun] = client.request_workers("app", command=SLEEP, preferred_hosts=["a"]).nodes
    until(client, unbegun, lambda seen: seen.state == "submitted")
    a.stop(signal.SIGKILL)
    assert until(client, unbegun, lambda seen: seen.state == "ready").host == "b"
    b.stop()
    for node in (*on_a, on_b):
        stuck = until(client, node, lambda seen: seen.reason == "cancel_failed")
        assert (stuck.state, stuck.incarnation, is_running(node.pid)) == ("stopping", 1, True)
        assert f"--remove {node.host}" in stuck.message
    assert client.get_queue("lab/default").used_nodes == 5
    assert states(client) == {"a": "silent", "b": "silent"}
    client.remove_host("lab", "b")
    assert until(client, on_b, lambda seen: seen.state in ENDED).reason == "lost"
    a.start()
    for node in on_a:
        until(client, node, lambda seen: seen.incarnation == 2)
        assert not is_running(node.pid)
    b.start()
    eventually(lambda: not is_running(on_b.pid))


@pytest.mark.slow
def test_when_most_hosts_are_silent_their_nodes_are_kept_until_give_up_after(own_service, join):
    config = f'lost_after = "2s"\ngive_up_after = "8s"\nstop_grace = "1s"\n{POOL}'
    service = own_service(config=config)
    agents, client = named(join, service, "a", "b", "c"), service.client()
    nodes = [on(client, agent.name)[0] for agent in agents]
    for agent in agents:
        agent.process.send_signal(signal.SIGKILL)
    for node in nodes:
        assert until(client, node, lambda seen: seen.reason == "runner_silent").state == "ready"
    for node in nodes:
        ended = until(client, node, lambda seen: seen.state in ENDED)
        assert (ended.reason, is_running(node.pid)) == ("lost", False)
        assert "give_up_after" in ended.message
    eventually(lambda: not client.list_jobs())


def test_after_a_restore_nothing_runs_twice_and_later_work_is_listed(own_service, join, tmp_path):
    service = own_service(config=POOL)
    [agent], client = named(join, service, "a"), service.client()
    [kept] = on(client, "a")
    agent.process.send_signal(signal.SIGSTOP)
    [once] = client.request_workers("app", command=["sh", "-c", f"echo >> {tmp_path}/ran"]).nodes
    until(client, once, lambda seen: seen.state == "submitted")
    service.stop()
    shutil.copytree(service.state_dir / "etcd/data", tmp_path / "backup")
    service.start()
    agent.process.send_signal(signal.SIGCONT)
    until(client, once, lambda seen: seen.state == "finished")
    [later] = on(client, "a")
    service.stop()
    shutil.rmtree(service.state_dir / "etcd/data")
    shutil.copytree(tmp_path / "backup", service.state_dir / "etcd/data")
    service.args.append("--after-restore")
    service.start()
    assert until(client, once, lambda seen: seen.state in ENDED).reason == "restored"
    [job] = eventually(lambda: client.list_jobs(unrecorded=True))
    assert (job.job_id, states(client)) == (later.job_id, {"a": "has unrecorded jobs"})
    assert is_running(later.pid)
    client.cancel_job(job.id)
    eventually(lambda: states(client) == {"a": ""})
    assert (is_running(later.pid), is_running(kept.pid)) == (False, True)
    assert (tmp_path / "ran").read_text() == "\n"
