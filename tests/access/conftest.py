import pytest

from tests.access.wire import Wire
from tests.access.world import CONFIG, World
from watchbill_server.testing import Service


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    with Service(folder, config=CONFIG) as service:
        with service.client() as client:
            yield World(service, client, folder)
        assert "Traceback" not in service.log(), service.log()


@pytest.fixture
def wire(world):
    with Wire(world.service) as wire:
        yield wire
