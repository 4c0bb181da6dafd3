"""Pools that get their hosts from a queue, here the local driver's."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import watchbill
from tests.support import SLEEP, eventually, run_cli
from watchbill._agent import main
from watchbill._agent.folder import HostFolder
from watchbill._transport.settings import choices_for
from watchbill.runner.v1.agent_pb2 import AgentHello
from watchbill_server.config import load_config

HPC = """
default_queue = "hpc/main"
[clusters.hpc]
driver = "local"
queues.main.total_nodes = 2
queues.other.max_cpu = 1
"""
SAVES = ["sh", "-c", "trap 'echo warned' USR1; trap 'echo bye; exit 0' TERM; sleep 99 & wait; wait"]


def pool(name, grow):
    return f'[clusters.{name}]\ndriver = "pool"\ngrow = {{ {grow} }}\n'


def until(client, node, **fields):
    def matching():
        seen = client.get_node(node.id)
        return all(getattr(seen, name) == value for name, value in fields.items()) and seen

    return eventually(matching)


def until_says(client, node, words):
    return eventually(lambda: words in (seen := client.get_node(node.id)).message and seen)


def hosts(client, name="packed", ended=False):
    return client.list_nodes(f"hosts.{name}", include_ended=ended)


def ask(client, count=1, command=SLEEP, queue="packed", **options):
    return client.request_workers("app", count, command=command, queue=queue, **options).nodes


@pytest.mark.slow
def test_hosts_come_within_the_totals_outlast_a_crash_and_are_given_back(own_service):
    grow = 'queue = "hpc/main", cpu = 1, max_hosts = 3, idle = "1s"'
    service = own_service(config=HPC + pool("packed", grow))
    client = service.client()
    nodes = ask(client, 7, cpu=0.5)
    eventually(lambda: hosts(client))
    service.kill()
    service.start()
    ready = [until(client, node, state="ready") for node in nodes[:4]]
    assert until_says(client, nodes[6], "total_nodes = 2").reason == "waiting_for_host"
    first, second, queued = sorted(hosts(client, ended=True), key=lambda one: not one.job_id)
    assert {node.host for node in ready} == {first.id, second.id}
    for node in nodes[4:]:
        client.release_worker("app", node.id)
    assert until(client, queued, state="finished").job_id == ""
    # A host that is released takes its nodes with it.
    client.release_worker(first.app, ready[0].host)
    assert until(client, ready[0], state="failed").reason == "cancelled"
    client.release_worker("app", request_id=nodes[0].request_id)
    eventually(lambda: not (hosts(client) or client.list_hosts("packed") or client.list_jobs()))
    assert len(hosts(client, ended=True)) == 3


@pytest.mark.slow
def test_nodes_keep_to_the_walltime_of_their_hosts(own_service):
    grow = 'queue = "hpc/main", cpu = 1, walltime = "12s", idle = "1s"'
    client = own_service(config=HPC + pool("packed", grow)).client()
    [too_long] = ask(client, walltime="1m")
    until_says(
        client, too_long, "it needs a walltime of 1 minute, and none has more than 12 seconds"
    )
    assert not hosts(client)
    [node] = ask(client, command=SAVES, cpu=0.1, warn="USR1@3s")
    first = until(client, node, state="ready").host
    eventually(lambda: b"warned" in b"".join(c.data for c in client.stream_logs("app", node.id)))
    [later] = ask(client, command=["true"], cpu=0.1, walltime="5s")
    ended = until(client, node, state="failed")
    assert (ended.reason, ended.log_tail) == ("walltime", "warned\nbye\n")
    assert until(client, later, state="finished").host != first


def test_a_host_that_dies_fails_its_nodes_and_a_set_gets_several(own_service):
    client = own_service(config=HPC + pool("packed", 'queue = "main", cpu = 1')).client()
    made = client.create_node_set("app", 2, command=SLEEP, queue="packed", restart_on="host_failed")
    ranks = client.wait_node_set("app", made.id).nodes
    assert len({rank.host for rank in ranks}) == 2
    os.kill(client.get_node(ranks[0].host).pid, signal.SIGKILL)
    again = until(client, ranks[0], state="ready", incarnation=2)
    assert again.host != ranks[0].host
    assert not psutil.pid_exists(ranks[0].pid)


@pytest.mark.slow
def test_a_host_can_only_join_and_is_given_back_when_its_pool_leaves_the_config(own_service):
    service = own_service(config=HPC + pool("packed", 'queue = "main", cpu = 1, idle = "1h"'))
    client = service.client()
    first, second = (until(client, node, state="ready") for node in ask(client, 2))
    busy, empty = client.get_node(first.host), client.get_node(second.host)
    token = psutil.Process(busy.pid).environ()["WATCHBILL_TOKEN"]
    with service.client(token=token) as host, pytest.raises(watchbill.WatchbillError) as refused:
        host.release_worker(empty.app, empty.id)
    assert refused.value.reason == "SCOPE_TOO_LOW"

    client.release_worker("app", second.id)
    service.stop()
    service.config = HPC
    service.start()
    until(client, empty, state="finished")
    assert client.get_node(busy.id).state == client.get_node(first.id).state == "ready"
    client.release_worker("app", first.id)
    until(client, busy, state="finished")


def test_an_empty_host_ends_while_the_service_is_away(tmp_path, monkeypatch):
    monkeypatch.setattr(main, "_IDLE_ALONE_SECONDS", 0.1)
    monkeypatch.setenv("WATCHBILL_STATE_DIR", str(tmp_path))
    monkeypatch.setenv("WATCHBILL_INSECURE", "1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        choices = choices_for(f"127.0.0.1:{closed.getsockname()[1]}")
        joined, folder = AgentHello(epoch="first"), HostFolder(tmp_path / "host", "boot")
        with pytest.raises(watchbill.UnavailableError):
            asyncio.run(main.Agent(choices, joined, folder, lambda: None, is_node=True).run())
    os.close(folder.lock)


def test_waiting_nodes_say_why_no_host_comes(own_service):
    config = HPC + pool("large", 'queue = "hpc/other", cpu = 2')
    config += pool("refused", 'queue = "hpc/main", cpu = 1, image = "python"')
    client = own_service(config=config).client()
    [large], refused = ask(client, queue="large"), ask(client, 2, queue="refused")
    until_says(client, large, "cpu: 2 is over the limit of 1 (max_cpu of the queue hpc/other)")
    assert "image" in until_says(client, refused[1], "failed (submit_refused)").message
    eventually(lambda: len(hosts(client, "refused", ended=True)) == 4)
    *_, first, second, third = hosts(client, "refused", ended=True)
    assert (second.created_at - first.state_since).total_seconds() > 0.9
    assert (third.created_at - second.state_since).total_seconds() > 1.9
    assert not hosts(client, "large", ended=True)


def test_a_failed_hosts_log_is_shown_line_by_line(own_service, tmp_path):
    breaks = "import os, sys\nif 'join' in sys.orig_argv: os.write(1, b'one\\ntwo'); os._exit(3)"
    (tmp_path / "sitecustomize.py").write_text(breaks)
    config = HPC + pool("packed", 'queue = "hpc/main"')
    service = own_service(config=config, env={"PYTHONPATH": str(tmp_path)})
    client = service.client()
    [node] = ask(client)
    until_says(client, node, "two")
    command = [sys.executable, "-m", "watchbill", "wait", "--app=app"]
    with subprocess.Popen(command, env=service.env, stderr=subprocess.PIPE, text=True) as wait:
        shown = ""
        for line in wait.stderr:
            shown += line
            if "two" in line:
                wait.terminate()
    assert "\n    The end of its log:\n    one\n    two\n" in shown
    assert re.search(r"log:\n +one\n +two\n", run_cli(service, "describe", node.id).stdout)
    assert "\\n" not in run_cli(service, "ls", "app").stdout


def test_a_packed_sweep_shares_a_job_and_wait_sums_it_up(own_service):
    service = own_service(config=HPC + pool("packed", ""))
    client, script = service.client(), "import sys; sys.exit(3 * ({wb:index} < 2))"
    assert [cluster.name for cluster in client.list_clusters()] == ["hpc"]
    assert "has no node" in run_cli(service, "wait", "--app=sweep", check=False).stderr
    request = "request", "sweep", "-n5", "--cpu=0.2", "--pack", "--no-wait"
    run_cli(service, *request, "--", sys.executable, "-Sc", script)
    waited = run_cli(service, "wait", "--app=sweep", check=False)
    assert waited.returncode == 1
    assert waited.stdout == "5 nodes: 3 succeeded, 2 exited with 3.\n"
    assert "and 1 more failed (exited, exit code 3)" in waited.stderr
    [host] = hosts(client, ended=True)
    assert (host.queue, host.cpu) == ("hpc/main", 1)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("hpc/main", "hpc/mian", "grow.queue: there is no queue 'hpc/mian'; did you mean"),
        ("hpc/main", "packed/default", "grow.queue: there is no queue"),
        ("max_hosts = 3", "max_hosts = 0", "grow.max_hosts"),
        ("grow =", "queues.default.warm = 1\ngrow =", "warm slots would keep its hosts"),
    ],
)
def test_the_manuals_config_loads_and_a_wrong_one_is_refused(tmp_path, old, new, error):
    docs = Path(__file__).parents[3] / "docs"
    page = (docs / "packing.md").read_text()
    [text] = re.findall(r"```toml\n(.*?)```", page, re.DOTALL)
    (path := tmp_path / "watchbill.toml").write_text(text)
    grow = load_config(path).clusters["packed"].grow
    reference = (docs / "reference/config.md").read_text()
    assert [key for key, _ in grow if f"`grow.{key}`" not in reference] == []
    path.write_text(text.replace(old, new))
    with pytest.raises(ValueError, match=error):
        load_config(path)
