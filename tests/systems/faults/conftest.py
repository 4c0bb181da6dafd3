import pytest

from tests.systems.faults.network import Network
from tests.systems.faults.rig import Rig
from tests.systems.faults.schedulers import Local


@pytest.fixture(scope="session")
def network():
    return Network()


@pytest.fixture(scope="session")
def scheduler():
    return Local()


@pytest.fixture
def start_rig(network, scheduler, tmp_path):
    """Starts this test's one rig. Takes the arguments of Rig."""
    rigs = []

    def start(**options):
        rigs.append(Rig(network, tmp_path, scheduler, **options))
        return rigs[0].start()

    yield start
    for rig in rigs:
        rig.close()


@pytest.fixture
def rig(start_rig):
    rig = start_rig()
    yield rig
    for log in rig.logs().values():
        assert "Traceback" not in log, log
