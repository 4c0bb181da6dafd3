import contextlib

import psutil
import pytest

from tests.access.wire import Wire
from tests.access.world import CONFIG, World
from tests.api.limits.tight import LOWERED, SETTINGS
from tests.services import ForkedService, patched

# Beyond what a service has used by the time that it serves.
MORE_MEMORY = 200 * 2**20
MORE_CPU_SECONDS = 60


@contextlib.contextmanager
def capped_world(folder, **options):
    """Past either cap, the kernel refuses or ends the service, and the tests fail."""
    with ForkedService(folder, **options) as service:
        process = psutil.Process(service.pid)
        memory = process.memory_info().data + MORE_MEMORY
        seconds = int(sum(process.cpu_times()[:2])) + MORE_CPU_SECONDS
        process.rlimit(psutil.RLIMIT_DATA, (memory, memory))
        process.rlimit(psutil.RLIMIT_CPU, (seconds, seconds))
        with service.client() as client:
            yield World(service, client, folder)
            assert client.get_status().store.healthy
        assert "Traceback" not in service.log(), service.log()


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """With the limits that users get."""
    with capped_world(tmp_path_factory.mktemp("limits"), config=CONFIG) as world:
        yield world


@pytest.fixture(scope="session")
def tight(tmp_path_factory):
    """With lower limits, where reaching the real ones would take minutes."""
    folder = tmp_path_factory.mktemp("tight")
    env = patched(folder, {f"limits.{name}": value for name, value in LOWERED.items()})
    config = f"{CONFIG}\n[limits]\n" + "\n".join(f"{k} = {v}" for k, v in SETTINGS.items())
    with capped_world(folder, config=config, env=env) as world:
        yield world


@pytest.fixture
def wire(world):
    with Wire(world.service) as wire:
        yield wire


@pytest.fixture
def tight_wire(tight):
    with Wire(tight.service) as wire:
        yield wire
