"""A network with no IPv4 address but loopback's, and one that an interface gave itself."""

import subprocess
import sys

NETWORK = """
ip link set lo up
ip link add ib0 type veth peer name ib1
ip link set ib0 up
ip link set ib1 up
ip address add fd00::1/64 dev ib0 nodad
ip address add fd01::1/64 dev ib1 nodad
ip address add 169.254.0.1/16 dev ib1
exec "$@"
"""
PROGRAM = """
import os
from distributed import Client, get_worker
from watchbill.integrations.dask import WatchbillCluster
from watchbill_server.testing import Service

config = '[clusters.local]\\ndriver = "local"'
with Service(config=config, args=["--listen=[fd00::1]:0"]) as service:
    os.environ["WATCHBILL_STATE_DIR"] = str(service.state_dir)
    for options in ({}, {"interface": "ib1", "nanny": False}):
        with WatchbillCluster(1, **options) as cluster, Client(cluster) as client:
            worker = client.submit(lambda: get_worker().address).result()
            for address in (cluster.scheduler_address, cluster.dashboard_link, worker):
                print(address.rpartition(":")[0])
"""


def test_workers_join_with_and_without_an_interface():
    command = ["unshare", "--net", "sh", "-ec", NETWORK, "sh", sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.split() == [
        f"{scheme}://[{host}]"
        for host in ("fd00::1", "fd01::1")
        for scheme in ("tcp", "http", "tcp")
    ], done.stderr
