"""A pytest plugin, so that the tests of several folders share one scheduler and one service.

The tests, the service and its jobs all run as an ordinary user. Only the daemons are root's.
"""

import os
import uuid
from pathlib import Path

import pytest

from tests.systems.batch import machines
from tests.systems.batch.pbs_family import PbsFamily
from tests.systems.batch.user import LISTEN, User, config_for, until
from tests.systems.batch.wrappers import Wrappers
from tests.systems.gridengine.scheduler import GridEngine
from tests.systems.pbs.scheduler import Pbs
from tests.systems.slurm.scheduler import Slurm
from tests.systems.torque.scheduler import Torque
from tests.systems.yarn.hadoop import Hadoop
from watchbill_server.testing import Service

pytest.register_assert_rewrite("tests.systems.batch.pbs_family_tests")

_CLASSES = {"slurm": Slurm, "gridengine": GridEngine, "pbs": Pbs, "torque": Torque, "yarn": Hadoop}
_QUEUES = """
[clusters.hpc.queues.five]
{usual}
total_nodes = 5
[clusters.hpc.queues.fast_network]
{usual}
interface = "{interface}"
[clusters.hpc.queues.wrong_network]
{usual}
interface = "eth7"
[clusters.hpc.queues.prepared]
{usual}
setup = ["#SBATCH --hold", "export FROM_SETUP='a b'", "cd /"]
[clusters.hpc.queues.bad_setup]
{usual}
setup = ["module load nothing", "echo unreached"]
[clusters.hpc.queues.no_runner]
{usual}
runner_command = "/opt/nowhere/python -m watchbill.runner"
[clusters.hpc.queues.misnamed]
partition = "nonesuch"
"""


@pytest.fixture(scope="session")
def scheduler_class(request, tmp_path_factory):
    machines.prepare_login_host()
    Path(request.config.option.basetemp).parent.mkdir(exist_ok=True)
    os.chown(tmp_path_factory.getbasetemp(), machines.UID, machines.UID)
    machines.become_user()
    kind = _CLASSES[os.environ["SCHEDULER"]]
    if issubclass(kind, PbsFamily):
        kind.put_on_path()
    return kind


def pytest_collection_modifyitems(items):
    not_for_it = getattr(_CLASSES[os.environ["SCHEDULER"]], "does_not_apply", {})
    for item in items:
        if why := not_for_it.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason=why))


@pytest.fixture(scope="session", autouse=True)
def _before_any_other(scheduler_class):
    """No file is made until this process is the user's."""


@pytest.fixture(scope="session")
def running_scheduler(scheduler_class):
    with machines.as_root():
        hosts = [machines.add_compute_host(number) for number in (1, 2, 3)]
        return scheduler_class(machines.ROOT / "scheduler", hosts, 20000).start()


@pytest.fixture
def scheduler(running_scheduler):
    """It has no jobs."""
    yield running_scheduler
    if jobs := running_scheduler.jobs():
        running_scheduler.cancel(*jobs)
    until(lambda: not running_scheduler.jobs())


@pytest.fixture(scope="session")
def installed_wrappers(scheduler_class, tmp_path_factory):
    kind = scheduler_class
    names = (kind.submit_command, kind.list_command, kind.cancel_command)
    return Wrappers(tmp_path_factory.mktemp("wrappers"), *names)


@pytest.fixture
def wrappers(installed_wrappers, user):
    installed_wrappers.reset()
    yield installed_wrappers
    installed_wrappers.heal()


@pytest.fixture(scope="session")
def site_service(running_scheduler, installed_wrappers, tmp_path_factory):
    """Started as if from inside another job. A test that stops it starts it again."""
    usual = f'partition = "main"\n{running_scheduler.queue_settings}'
    config = config_for(
        running_scheduler, _QUEUES.format(usual=usual, interface=machines.INTERFACE)
    )
    env = {
        "PATH": f"{installed_wrappers.folder}:{os.environ['PATH']}",
        "OF_THE_SERVICE": 'it\'s "inherited"\n$(true)',
        "WATCHBILL_TOKEN_FILE": "/secret/of/the/service",
        **running_scheduler.inside_a_job,
    }
    # PBS gives no grace to a job whose script has such a path.
    name = "site" if isinstance(running_scheduler, PbsFamily) else "a site's %j"
    with Service(tmp_path_factory.mktemp(name), config=config, args=LISTEN, env=env) as one:
        yield one


@pytest.fixture
def user(site_service, scheduler):
    """Afterwards the app is deleted, and no job and no file may be left."""
    earlier = len(site_service.log())
    with site_service.client() as client:
        user = User(site_service, client, scheduler, f"app-{uuid.uuid4().hex[:8]}")
        try:
            yield user
        finally:
            print(site_service.log()[earlier:])
            client.delete_app(user.app)
        user.until_nothing_is_left()
    assert "Traceback" not in site_service.log()[earlier:]
