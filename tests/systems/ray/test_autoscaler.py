"""One head serves all of these, and each uses node types of its own."""

import itertools
import os
import signal

import psutil
import pytest

from tests.support import is_running, run_cli
from tests.systems.batch.user import until
from tests.systems.ray.head import Head, lean

CONFIG = """
cluster_name: shared
idle_timeout_minutes: 0.02
max_workers: 20
available_node_types:
  plain:
    resources: {plain: 1}
    node_config: {memory: 1GiB}
  labelled:
    labels: {kind: special}
    node_config:
      cpu: 2
      memory: 1GiB
      env: {GIVEN: 3.10}
      setup: export PREPARED=yes
  steady:
    resources: {steady: 1, memory: 700000000}
  late:
    resources: {late: 1}
    node_config: {memory: 1GiB, init: 'until [ -e gate ]; do sleep 0.2; done'}
  broken:
    resources: {broken: 1}
    node_config: {python: /opt/nowhere/python}
  huge:
    resources: {huge: 1, CPU: 64}
  misnamed:
    resources: {misnamed: 1}
    node_config: {queue: hpc/misnamed}
  slurm:
    resources: {slurm: 1, CPU: 2}
    node_config:
      queue: hpc/main
      memory: 1GiB
      walltime: 00:30:00
      ray_args: LEAN
  pooled:
    resources: {pooled: 1}
    node_config: {queue: lab/default, memory: 1GiB}
""".replace("LEAN", str(lean(7000)))


@pytest.fixture(scope="module")
def head(site):
    with Head(site) as head:
        (head.folder / "cluster.yaml").write_text(CONFIG)
        yield head.start("shared", "cluster.yaml")


def rounds(head):
    """Waits until the autoscaler has been round three more times."""
    log = head.folder / "ray/session_latest/logs/monitor.log"

    def begun():
        """It reads its config at the start of each."""
        return log.read_text().count("setting max workers for head node type")

    before = begun()
    until(lambda: begun() > before + 3)


def status_with(head, text):
    return until(lambda: text in (status := head.call("status")) and status)


def test_tasks_bring_nodes_of_their_types_and_idle_ones_go(head):
    assert head.nodes() == []
    head.hold("first", resources={"plain": 1})
    head.hold("second", resources={"plain": 1})
    head.hold("third", num_cpus=2, label_selector={"kind": "special"})
    [first], [second], [third] = (
        until(lambda name=name: head.places(name)) for name in ("first", "second", "third")
    )
    assert {node.id for node in head.nodes("plain")} == {first["node"], second["node"]}
    [node] = head.nodes("labelled")
    assert (node.id, node.cpu, node.memory_bytes) == (third["node"], 2, 2**30)
    sizes = third["resources"]
    assert (sizes["CPU"], sizes["memory"] + sizes["object_store_memory"]) == (2, 2**30)
    assert (third["env"]["GIVEN"], third["env"]["PREPARED"]) == ("3.10", "yes")

    processes = psutil.Process(node.pid).children(recursive=True)
    head.finish("second")
    head.finish("third")
    until(lambda: [node.id for node in head.nodes()] == [first["node"]])
    assert not any(is_running(process.pid) for process in processes)
    head.finish("first")
    until(lambda: not head.nodes())
    assert [node.reason for node in head.nodes(include_ended=True)] == ["released"] * 3


def test_a_killed_node_is_replaced_and_its_task_runs_again(head):
    head.hold("killed", resources={"plain": 1})
    until(lambda: head.places("killed"))
    [victim] = until(lambda: [node for node in head.nodes("plain") if node.state == "ready"])
    rounds(head)
    os.kill(victim.pid, signal.SIGKILL)
    until(lambda: len(head.places("killed")) == 2)
    [replacement] = head.nodes("plain")
    assert {place["node"] for place in head.places("killed")} == {victim.id, replacement.id}
    assert f"plain: {victim.id} failed (signaled)" in head.call("status")
    head.finish("killed")


def test_a_type_that_cannot_start_says_why_and_burns_few_jobs(head):
    causes = {
        "broken": "/opt/nowhere/python",
        "huge": "64 is over the limit",
        "misnamed": "nonesuch",
    }
    for name in causes:
        head.hold(name, resources={name: 1})
    for name in causes:
        status_with(head, f"{name}: cannot start")
    rounds(head)
    for name in causes:
        head.call("cancel", name)
    status = head.run("ray", "status").stdout
    for name, cause in causes.items():
        assert cause in status.partition(f"{name}: cannot start")[2], status
        until(lambda cause=cause: cause in head.log("program"))
    assert "LaunchFailed" in status
    tries = [node.created_at for node in head.nodes("broken", include_ended=True)]
    assert all((b - a).total_seconds() >= 10 for a, b in itertools.pairwise(tries))


def test_on_a_pool_a_task_brings_a_node_that_goes_when_idle(head, pool_host):
    head.hold("shared", resources={"pooled": 1})
    [place] = until(lambda: head.places("shared"))
    [node] = head.nodes("pooled")
    assert (node.id, node.host) == (place["node"], pool_host.name)
    assert node.address.startswith(f"{place['ip']}:")
    processes = psutil.Process(node.pid).children(recursive=True)
    head.finish("shared")
    until(lambda: not head.nodes("pooled"))
    assert head.client.get_node(node.id).state == "finished"
    assert not any(is_running(process.pid) for process in processes)


def test_on_slurm_a_queued_job_says_so_and_the_token_shows_nowhere(head, slurm):
    other = slurm.occupy("node1")
    until(lambda: slurm.running() == {other})
    head.hold("unwanted", resources={"slurm": 1})
    status_with(head, "slurm: 1 submitted")
    head.call("cancel", "unwanted")
    until(lambda: set(slurm.jobs()) == {other})

    slurm.cancel(other)
    head.hold("batch", resources={"slurm": 1})
    [place] = until(lambda: head.places("batch"))
    [node] = head.nodes("slurm")
    assert (place["env"]["SLURM_JOB_ID"], place["ip"]) == (node.job_id, slurm.machines[0].ip)
    job = slurm.all_that_is_shown(node.job_id)
    assert all(part in job for part in ("CPUs/Task=2", "=1G", "TimeLimit=00:30:00")), job

    assert "--include-log-monitor=false" in psutil.Process(node.pid).cmdline()

    token = (head.folder / ".ray/auth_token").read_text().strip()
    assert psutil.Process(node.pid).environ()["RAY_AUTH_TOKEN"] == token
    logs = [path for path in head.folder.rglob("*") if path.is_file() and path.name != "auth_token"]
    shown = [
        job,
        slurm.run("scontrol", "write", "batch_script", node.job_id, "-"),
        head.service.log(),
        *(run_cli(head.service, verb, node.id).stdout for verb in ("describe", "logs")),
        *(str(process.info["cmdline"]) for process in psutil.process_iter(["cmdline"])),
        *(path.read_text(errors="replace") for path in logs),
    ]
    assert [text[:200] for text in shown if token in text] == []
    head.finish("batch")
    until(lambda: node.job_id not in slurm.jobs())


def test_an_outage_and_a_restarted_autoscaler_neither_lose_nor_double_a_node(head):
    head.hold("steady", resources={"steady": 1})
    [place] = until(lambda: head.places("steady"))
    until(lambda: head.client.get_node(place["node"]).state == "ready")

    def states():
        return [(node.id, node.state) for node in head.nodes("steady", include_ended=True)]

    before = states()

    def is_undisturbed():
        rounds(head)
        assert states() == before
        assert head.places("steady") == [place]
        return " 1 steady\n" in head.call("status")

    head.service.kill()
    try:
        status_with(head, "Nodes run on, but none starts or stops")
    finally:
        head.service.start()
    assert is_undisturbed()
    assert "Nodes run on" not in head.call("status")

    # This one waits in its set-up, so Ray itself knows nothing of it.
    head.hold("late", resources={"late": 1})
    [late] = until(lambda: head.nodes("late"))
    old = head.autoscaler()
    command, env = old.cmdline(), old.environ()
    old.terminate()
    until(lambda: not is_running(old.pid))
    head.spawn("autoscaler", command, env=env)
    rounds(head)  # Starting reads the config too.
    assert is_undisturbed()
    (head.folder / "gate").touch()
    head.finish("late")
    assert [node.id for node in head.nodes("late", include_ended=True)] == [late.id]
    head.finish("steady")
    until(lambda: not head.nodes())
    assert head.client.get_node(place["node"]).reason == "released"
