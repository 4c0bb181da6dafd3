"""A job whose node has ended takes the next node of the same request."""

import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support import eventually, is_running
from tests.systems.pools.agents import POOL


def lines(path):
    return path.read_text().split() if path.exists() else []


def ended(client, app="app"):
    eventually(lambda: not client.list_nodes(app))
    return client.list_nodes(app, include_ended=True)


def gated(folder):
    """A command that notes its index, and waits for a file of that name."""
    wait = f"until [ -e {folder}/{{wb:index}} ]; do sleep 0.02; done"
    return ["sh", "-c", f"echo {{wb:index}} >> {folder}/ran; {wait}"]


def test_nodes_share_a_job_and_nothing_else(own_service, join):
    service = own_service(config=POOL)
    join(service, "a", "--cpu=1")
    client = service.client()
    says = "echo {wb:node_id} {wb:port}; [ {wb:index} != 1 ] || seq 100000; exit {wb:index}"
    nodes = client.request_workers("app", 4, command=["sh", "-c", says]).nodes
    followed = b"".join(one.data for one in client.stream_logs(nodes[1].id, follow=True))
    assert followed.split()[2:] == [b"%d" % number for number in range(1, 100_001)]
    nodes = ended(client)
    assert [node.exit_code for node in nodes] == [0, 1, 2, 3]
    assert len({node.job_id for node in nodes}) == 1
    assert all(node.peak_memory_bytes for node in nodes)
    del nodes[1]
    assert [n.log_tail for n in nodes] == [f"{n.id} {n.address.split(':')[-1]}\n" for n in nodes]
    assert len({node.address for node in nodes}) > 1
    events = client.watch_events("app", follow=False)
    kinds = [one.kind for one in events if one.node_id == nodes[1].id]
    assert kinds == [f"node_{k}" for k in ("pending", "submitted", "starting", "failed")]
    eventually(lambda: not client.list_jobs())


def test_a_drained_host_takes_no_next_node(own_service, join, tmp_path):
    service = own_service(config=POOL)
    join(service, "a", "--cpu=1")
    client = service.client()
    _, second = client.request_workers("app", 2, command=gated(tmp_path)).nodes
    eventually(lambda: lines(tmp_path / "ran"))
    client.drain_host("lab", "a")
    (tmp_path / "0").touch()
    eventually(lambda: not client.list_jobs())
    assert client.get_node(second.id).state == "pending"


def test_an_agent_that_rejoins_gives_later_nodes_its_new_offer(own_service, join, tmp_path):
    service = own_service(config=POOL)
    agent, client = join(service, "a", "--cpu=2"), service.client()
    first, _, third = client.request_workers("app", 3, command=gated(tmp_path)).nodes
    eventually(lambda: len(lines(tmp_path / "ran")) == 2)
    agent.stop()
    agent.args[-1] = "--cpu=1"
    agent.start()
    (tmp_path / "0").touch()
    eventually(lambda: client.get_node(first.id).state == "finished")
    assert client.get_node(third.id).state == "pending"
    (tmp_path / "1").touch()
    eventually(lambda: "2" in lines(tmp_path / "ran"))


def test_an_older_node_that_waits_again_is_not_overtaken(own_service, join, tmp_path):
    service = own_service(config=POOL)
    join(service, "a", "--cpu=1")
    client = service.client()
    [old] = client.request_workers("old", command=["sh", "-c", f"echo old >> {tmp_path}/ran"]).nodes
    ended(client, "old")
    client.request_workers("app", 2, command=gated(tmp_path))
    eventually(lambda: len(lines(tmp_path / "ran")) == 2)
    with ThreadPoolExecutor() as threads:
        threads.submit(client.reconstruct_worker, old.id)
        eventually(lambda: client.get_node(old.id).state == "pending")
        (tmp_path / "0").touch()
    eventually(lambda: lines(tmp_path / "ran") == ["old", "0", "old", "1"])


def test_each_command_runs_once_while_agent_and_service_are_killed(own_service, join, tmp_path):
    service = own_service(config=POOL)
    agent, client, ran = join(service, "a", "--cpu=3"), service.client(), tmp_path / "ran"
    client.request_workers("app", 200, command=["sh", "-c", f"echo {{wb:index}} >> {ran}"])
    for count in (20, 80):
        eventually(lambda count=count: len(lines(ran)) > count)
        agent.stop(signal.SIGKILL)
        agent.start()
        eventually(lambda count=count: len(lines(ran)) > count + 30)
        service.kill()
        service.start()
    assert {node.state for node in ended(client)} == {"finished"}
    assert sorted(map(int, lines(ran))) == list(range(200))


def test_a_restore_repeats_no_node_and_stops_no_later_one(own_service, join, tmp_path):
    service = own_service(config=POOL)
    join(service, "a", "--cpu=1")
    client = service.client()
    _, second = client.request_workers("app", 2, command=gated(tmp_path)).nodes
    eventually(lambda: lines(tmp_path / "ran"))
    service.stop()
    shutil.copytree(service.state_dir / "etcd/data", tmp_path / "backup")
    service.start()
    (tmp_path / "0").touch()
    pid = eventually(lambda: client.get_node(second.id).pid)
    service.stop()
    shutil.rmtree(service.state_dir / "etcd/data")
    shutil.copytree(tmp_path / "backup", service.state_dir / "etcd/data")
    service.args.append("--after-restore")
    service.start()
    # The first job was older than the agent's stream, so the second node got a job of its own.
    eventually(lambda: client.list_hosts("lab")[0].scheduler_state == "has unrecorded jobs")
    assert is_running(pid)
    (tmp_path / "1").touch()
    assert [node.state for node in ended(client)] == ["failed", "failed"]
    assert lines(tmp_path / "ran") == ["0", "1"]
