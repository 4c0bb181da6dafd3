"""Starting and ending a head, and the example in the manual."""

import signal
import socket

import pytest

from tests.support import is_running
from tests.systems.batch.user import until
from tests.systems.frameworks.site import ROOT, blocks_of, kill_and_see_its_nodes_released, manual
from tests.systems.ray.head import lean

EXAMPLE = ROOT / "examples/ray"
ONE_WORKER = """
cluster_name: kept
available_node_types:
  kept: {min_workers: 1, max_workers: 1, node_config: {memory: 1GiB}}
"""
ONE_MORE_ON_SLURM = f"""
  batch:
    min_workers: 1
    max_workers: 1
    node_config: {{memory: 1GiB, queue: hpc/main, ray_args: {lean(7000)}}}
"""


def test_the_manual_shows_the_example(new_head):
    blocks = blocks_of(manual("ray"))
    assert blocks["yaml"] == (EXAMPLE / "cluster.yaml").read_text()
    assert " ".join(new_head.command("cluster.yaml")[:4]) in blocks["sh"]


def test_the_example_computes_and_ctrl_c_leaves_nothing(new_head):
    head = new_head.start("ray", EXAMPLE / "cluster.yaml")
    computed = head.run("python", EXAMPLE / "compute.py")
    assert "The squares of 1 to 10 add up to 385" in computed.stdout, computed.stderr
    assert head.nodes("large")

    processes = head.process.children(recursive=True)
    head.process.send_signal(signal.SIGINT)
    head.process.wait(120)
    until(lambda: not head.nodes())
    assert {node.reason for node in head.nodes(include_ended=True)} == {"released"}
    until(lambda: not any(is_running(process.pid) for process in processes))
    assert "Traceback" not in head.log("head")


def test_a_killed_heads_nodes_go_after_the_grace(new_head, slurm):
    """Saved as on Windows, and with Ray's authentication off."""
    head = new_head
    head.env["RAY_AUTH_MODE"] = "disabled"
    config = ONE_WORKER + ONE_MORE_ON_SLURM
    (head.folder / "cluster.yaml").write_text(config, encoding="utf-8-sig", newline="\r\n")
    head.start("kept", "cluster.yaml")
    until(lambda: [node.state for node in head.nodes()] == ["ready", "ready"])
    kill_and_see_its_nodes_released(head.process, head.client, "kept", slurm)


def test_a_taken_port_is_refused(new_head):
    (new_head.folder / "cluster.yaml").write_text(ONE_WORKER)
    with socket.create_server(("", new_head.port)):
        done = new_head.run(*new_head.command("cluster.yaml"))
    assert done.returncode == 1
    assert "already in use; give another with --port" in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("memory: 1GiB", "memroy: 1GiB", "node_config: unknown key 'memroy'; did you mean"),
        ("memory: 1GiB", "walltime: 10:30", "could be minutes:seconds or hours:minutes"),
        ("min_workers", "min_worker", "kept: Additional properties are not allowed ('min_worker'"),
        ("max_workers: 1, ", "", "available_node_types.kept: give max_workers"),
        ("cluster_name", "setup_commands: [ls]\ncluster_name", "move them to node_config.setup"),
        ("}}", "}", "this is not YAML"),
    ],
)
def test_a_bad_config_is_refused_with_the_cure(new_head, old, new, message):
    (new_head.folder / "cluster.yaml").write_text(ONE_WORKER.replace(old, new))
    done = new_head.run(*new_head.command("cluster.yaml"))
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
