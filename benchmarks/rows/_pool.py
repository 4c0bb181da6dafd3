"""A service with a pool, and a real agent that has joined it."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import wait_until
from benchmarks.rows._baselines import ON_CURRENT_ETCD, OWN_SESSION, child
from watchbill import Client
from watchbill_server.testing import Service

POOL = ON_CURRENT_ETCD + '[clusters.lab]\ndriver = "pool"\n'


@contextlib.contextmanager
def joined(
    folder: Path, cpu: int, warm: int = 0
) -> Iterator[tuple[Service, Client, psutil.Process]]:
    """Yields the service, a client of it, and the agent of its one host."""
    join = [sys.executable, "-m", "watchbill", "join", "lab", "--name=one", f"--cpu={cpu}"]
    with (
        Service(folder, config=f"{POOL}[clusters.lab.queues.default]\nwarm = {warm}") as service,
        service.client() as client,
        child(join, env=service.env, stdin=subprocess.DEVNULL, **OWN_SESSION) as agent,
    ):
        wait_until(lambda: client.list_hosts("lab"))
        try:
            yield service, client, psutil.Process(agent.pid)
        finally:
            # Nodes outlive their agent.
            client.remove_host("lab", "one")
            agent.wait(120)
