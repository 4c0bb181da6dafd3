import pytest

from tests.systems.batch.machines import as_root
from tests.systems.batch.user import until
from tests.systems.laptop import hosts


@pytest.fixture(scope="session")
def sshd(running_scheduler):
    with as_root():
        hosts.start_ssh(running_scheduler.env["SLURM_CONF"])


@pytest.fixture
def laptop(sshd, tmp_path):
    """After `disconnect`, no process may be left on it."""
    laptop = hosts.Laptop(tmp_path)
    yield laptop
    laptop.watchbill("disconnect")
    with as_root():
        until(lambda: not laptop.processes())
