"""Beside the batch schedulers' fixtures, which are loaded as a plugin."""

import pytest

from tests.systems.batch import machines
from tests.systems.batch.user import LISTEN, until
from tests.systems.yarn.hadoop import Hadoop
from watchbill_server.testing import Service

_QUEUES = """
[clusters.hpc.queues.closed]
[clusters.hpc.queues.modest]
[clusters.hpc.queues.prepared]
partition = "main"
setup = ["export FROM_SETUP='a b'", "cd /"]
[clusters.hpc.queues.bad_setup]
partition = "main"
setup = ["module load nothing", "echo unreached"]
[clusters.hpc.queues.no_runner]
partition = "main"
runner_command = "/opt/nowhere/python -m watchbill.runner"
[clusters.hpc.queues.misnamed]
partition = "nonesuch"
"""


@pytest.fixture(scope="session")
def hosts(scheduler_class):
    with machines.as_root():
        return [machines.add_compute_host(number) for number in (1, 2)]


@pytest.fixture(scope="session")
def running_scheduler(hosts):
    return Hadoop(machines.ROOT / "hadoop", hosts, 20000, managers=2).start()


@pytest.fixture
def scheduler(running_scheduler):
    """Afterwards it holds no container of a job, and is asked for none."""
    yield running_scheduler
    until(lambda: not running_scheduler.containers())
    until(lambda: not running_scheduler.get("metrics")["clusterMetrics"]["containersPending"])


@pytest.fixture(scope="session")
def site_service(running_scheduler, tmp_path_factory):
    """Its masters stay, to spare each test the start of one."""
    config = running_scheduler.config(_QUEUES, cluster="gather_timeout = 3", master_idle=600)
    with Service(tmp_path_factory.mktemp("site"), config=config, args=LISTEN) as service:
        yield service
