"""Starts a replica with the suite's patches, since the product has no failpoints.

python -m tests.systems.faults.launcher NAME FOLDER SABOTAGE serve ...
"""

import ctypes
import os
import sys
from pathlib import Path
from unittest import mock

os.environ["GRPC_VERBOSITY"] = "NONE"

from tests.systems.faults import sabotage, steps
from tests.systems.faults.network import REPLICAS, WORKERS
from watchbill.cli import main
from watchbill_server.drivers.local.driver import LocalDriver
from watchbill_server.replica import cluster_manager
from watchbill_server.store import replica_lease


def start_runners_on_their_own_host():
    """A network namespace belongs to a thread, and the driver starts all its jobs from one."""
    launch = LocalDriver._launch

    def launch_there(driver, job):
        with open(f"/run/netns/{WORKERS}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        return launch(driver, job)

    LocalDriver._launch = launch_there


def seem_to_run_elsewhere():
    """Makes the other replicas learn of this one's death only when its lease ends."""
    mock.patch.object(replica_lease, "process_space", lambda: f"elsewhere/{os.getpid()}").start()
    # Its jobs keep the true value, so that any replica can lead their cluster.
    assert cluster_manager.process_space is not replica_lease.process_space


if __name__ == "__main__":
    name, folder, broken = sys.argv[1:4]
    del sys.argv[1:4]
    start_runners_on_their_own_host()
    if name == REPLICAS[-1]:
        seem_to_run_elsewhere()
    steps.watch_for_traps(Path(folder), name)
    if broken:
        getattr(sabotage, broken)()
    main()
