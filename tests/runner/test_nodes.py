"""The runner and the local driver, as a user of the real service meets them."""

import os
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from tests.runner.trees import Tree
from tests.support import HTTP_SERVER, SLEEP, eventually, fetch, is_running
from watchbill import NodeState
from watchbill.runner.process import cgroups


def start(client, app, command, **options):
    (node,) = client.request_workers(app, count=1, command=command, **options).nodes
    return node


def when(client, node, condition):
    return eventually(lambda: condition(seen := client.get_node(node.app, node.id)) and seen)


def ended(client, node):
    return when(client, node, lambda seen: seen.state in (NodeState.FINISHED, NodeState.FAILED))


def python(source, *arguments):
    return [sys.executable, "-c", source, *arguments]


def test_release_ends_the_whole_tree(client, app, tmp_path):
    tree = Tree(tmp_path)
    node = client.request_worker(app, command=tree.command)
    tree.wait_until_grown()
    client.release_worker(app, node.id)
    assert (ended(client, node).exit_code, tree.survivors()) == (128 + signal.SIGTERM, [])
    eventually(lambda: not psutil.pid_exists(int(node.job_id)))


def test_a_commands_exit_ends_what_it_left_behind(client, app):
    node = ended(client, start(client, app, ["sh", "-c", "setsid sleep 600 & echo $!; exit 3"]))
    assert (node.reason, node.exit_code) == ("exited", 3)
    assert not is_running(int(node.log_tail))


def test_a_killed_runner_fails_its_node_and_leaves_nothing(client, app, tmp_path):
    tree = Tree(tmp_path, ignores_term=True)
    node = client.request_worker(app, command=tree.command)
    tree.wait_until_grown()
    ca_file = Path(psutil.Process(node.pid).environ()["WATCHBILL_CA"])
    assert ca_file.exists()
    os.kill(int(node.job_id), signal.SIGKILL)
    node = ended(client, node)
    assert (node.state, tree.survivors(), ca_file.exists()) == (NodeState.FAILED, [], False)
    assert "SIGKILL" in node.message + node.scheduler_reason


def test_reconstruct_keeps_the_address(client, app):
    first = client.request_worker(app, command=HTTP_SERVER, ready="http:/")
    second = client.reconstruct_worker(app, first.id)
    assert (second.address, second.job_id) == (first.address, first.job_id)
    assert not is_running(first.pid)
    assert "Directory listing" in fetch(second.address)


def test_a_command_can_call_the_service(client, app, service):
    source = """
import os, sys, watchbill
assert sys.argv[1:] == [os.environ["WATCHBILL_ADDRESS"], "{{port}}"], sys.argv
del os.environ["WATCHBILL_STATE_DIR"]
with watchbill.Client() as client:
    print(client.get_node(None, os.environ["WATCHBILL_NODE_ID"]).id, os.environ["WATCHBILL_TOKEN"])
"""
    command = python(source, "{address}", "{{port}}")
    node = ended(client, start(client, app, command, ready="started"))
    assert node.exit_code == 0, node.log_tail
    node_id, token = node.log_tail.split()
    assert node_id == node.id
    assert token != service.token


def test_a_node_that_is_not_ready_says_what_it_waits_for(client, app):
    node = start(client, app, HTTP_SERVER, ready="http:/missing")
    node = when(client, node, lambda seen: "HTTP status 404" in seen.message)
    assert node.state is NodeState.STARTING
    assert "/missing" in node.message


@pytest.mark.parametrize(
    ("program", "content", "mode", "exit_code", "hint"),
    [
        ("no-such-program", None, None, 127, "install it there"),
        ("sleep 600", None, None, 127, "each argument separately"),
        ("./script", "#!/bin/sh\n", 0o644, 126, "chmod +x"),
        ("./script", "#!/bin/sh\r\n", 0o755, 127, "Unix line ends"),
        ("./script", "echo\n", 0o755, 126, "#!/bin/sh"),
    ],
)
def test_a_command_that_cannot_start_gets_a_hint(
    client, app, tmp_path, program, content, mode, exit_code, hint
):
    if content:
        (tmp_path / program).write_bytes(content.encode())
        (tmp_path / program).chmod(mode)
    options = {"cwd": str(tmp_path), "env": {"PATH": os.defpath}}
    node = ended(client, start(client, app, [program], **options))
    assert (node.reason, node.exit_code) == ("start_failed", exit_code)
    assert hint in node.message


def test_a_missing_cwd_is_named(client, app, tmp_path):
    node = ended(client, start(client, app, SLEEP, cwd=str(tmp_path / "absent")))
    assert (node.reason, node.exit_code) == ("start_failed", 126)
    assert str(tmp_path / "absent") in node.message


def test_walltime_is_enforced(client, app):
    node = ended(client, start(client, app, SLEEP, walltime=0.2))
    assert (node.state, node.reason) == (NodeState.FAILED, "walltime")


def test_memory_is_limited_or_the_node_says_that_it_is_not(client, app):
    node = ended(client, start(client, app, python("b'x' * 2**27"), memory_bytes=2**25))
    if "memory" in cgroups.enforceable():
        assert (node.reason, node.exit_code, list(node.warnings)) == ("out_of_memory", 137, [])
    else:
        assert node.exit_code == 0
        assert "memory" in " ".join(node.warnings)


def test_cpu_is_limited_or_the_node_says_that_it_is_not(client, app):
    node = client.request_worker(app, command=SLEEP, cpu=0.25)
    commands, runners = (cpu_cgroup(pid) for pid in (node.pid, node.job_id))
    if "cpu" not in cgroups.enforceable():
        assert commands == runners
        assert "cpu" in " ".join(node.warnings).lower()
        return
    assert commands != runners
    assert not node.warnings
    quota = Path(commands.folder, "cpu.max" if commands.is_v2 else "cpu.cfs_quota_us")
    assert quota.read_text().split()[0] == "25000"
    client.release_worker(app, node.id)
    ended(client, node)
    assert not Path(commands.folder).exists()


def cpu_cgroup(pid):
    files = (Path(f"/proc/{pid}/{name}").read_text() for name in ("cgroup", "mountinfo"))
    return cgroups.find_parents(*files).get("cpu")


def test_a_node_outlives_the_service_and_follows_it_to_another_port(own_service, tmp_path):
    service = own_service(config="stop_grace = 0.2")
    tree = Tree(tmp_path, ignores_term=True)
    with service.client() as client:
        node = client.request_worker("demo", command=tree.command)
    tree.wait_until_grown()
    service.kill()
    with socket.create_server(("127.0.0.1", int(service.address.rpartition(":")[2]))) as squatter:
        squatter.listen(0)
        service.start()
    with service.client() as client:
        assert len(tree.survivors()) == 4
        client.release_worker("demo", node.id)
        assert (ended(client, node).exit_code, tree.survivors()) == (128 + signal.SIGKILL, [])


def test_ipv6(own_service):
    with own_service(args=["--listen=[::1]:0"]).client() as client:
        node = client.request_worker("demo", command=HTTP_SERVER, ready="http:/")
        assert node.address.startswith("[::1]:")
        assert "Directory listing" in fetch(node.address)
        client.release_worker("demo", node.id)
