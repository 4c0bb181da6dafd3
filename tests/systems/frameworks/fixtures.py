"""A pytest plugin: one service, with a local cluster, a pool and real Slurm, on loopback alone."""

from pathlib import Path

import pytest

from tests.systems.batch.user import LISTEN, config_for, until
from tests.systems.frameworks.site import ORPHAN_GRACE, start_slurm
from tests.systems.pools.agents import POOL, Agent
from watchbill_server.testing import Service

_QUEUES = """
[clusters.hpc.queues.misnamed]
partition = "nonesuch"
[clusters.local]
driver = "local"
[clusters.local.queues.default]
[clusters.local.queues.small]
max_cpu = 1
max_memory = "1536MiB"
max_walltime = "10m"
[clusters.local.queues.brief]
max_walltime = "2s"
[clusters.local.queues.serial]
total_nodes = 1
"""


@pytest.fixture(scope="session", autouse=True)
def running_slurm(request):
    slurm = start_slurm()
    Path(request.config.option.basetemp).parent.mkdir(exist_ok=True)
    return slurm


@pytest.fixture
def slurm(running_slurm):
    """Afterwards it has no jobs."""
    yield running_slurm
    if jobs := running_slurm.jobs():
        running_slurm.cancel(*jobs)
    until(lambda: not running_slurm.jobs())


@pytest.fixture(scope="session")
def site(running_slurm, tmp_path_factory):
    """The service. Its default queue is local. A test that stops it starts it again."""
    config = config_for(running_slurm, _QUEUES + POOL).replace('"hpc/main"', '"local/default"')
    config = f"orphan_grace = {ORPHAN_GRACE}\nstop_grace = 5\n{config}"
    with Service(tmp_path_factory.mktemp("service"), config=config, args=LISTEN) as service:
        yield service
        assert "Traceback" not in service.log()


@pytest.fixture
def pool_host(site, tmp_path):
    """The one machine in the pool `lab`."""
    with Agent(site, tmp_path / "lab1", "lab1", "--cpu=2", "--memory=4GiB") as agent:
        yield agent
