"""Where the frameworks run, and what is checked of each."""

import contextlib
import re
import socket
import subprocess
from datetime import datetime, timezone
from pathlib import Path

import psutil

from tests.support import is_running
from tests.systems.batch import machines
from tests.systems.batch.user import until
from tests.systems.slurm.scheduler import Slurm

ROOT = Path(__file__).parents[3]
ORPHAN_GRACE = 5
HOST = machines.Machine("node1", machines.LOGIN_IP, machines.LOGIN)


def start_slurm(kind=Slurm):
    """The frameworks listen on every address, so its one host has no network but our loopback."""
    machines.prepare_login_host()
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "netns", "attach", machines.LOGIN, "1"], check=True)
    return kind(machines.ROOT / "scheduler", [HOST], 20000).start()


def manual(framework):
    return (ROOT / "docs" / f"{framework}.md").read_text()


def blocks_of(page):
    """Its code, by language."""
    return dict(re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL))


@contextlib.contextmanager
def running(command, log, **options):
    """A user's program, in the log's folder. Afterwards it and its descendants are gone."""
    with log.open("w") as output:
        options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, **options}
        process = psutil.Popen(
            command, cwd=log.parent, start_new_session=True, text=True, **options
        )
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
        process.wait()
        print(log.read_text()[-4000:])


def kill_and_see_its_nodes_released(program, client, app, slurm):
    """The program must own a running node on each cluster."""
    nodes = client.list_nodes(app)
    started = [node for node in nodes if node.pid]
    assert {node.queue.partition("/")[0] for node in started} == {"local", "hpc"}
    parents = [program, *(psutil.Process(node.pid) for node in started)]
    processes = [*parents, *(child for one in parents for child in one.children(recursive=True))]
    killed_at = datetime.now(timezone.utc)
    program.kill()
    until(lambda: not client.list_nodes(app))
    for node in (client.get_node(app, node.id) for node in nodes):
        assert node.reason == "orphaned", node
        assert (node.state_since - killed_at).total_seconds() >= ORPHAN_GRACE
    until(lambda: not slurm.jobs())
    until(lambda: not any(is_running(process.pid) for process in processes))
