import pytest

from tests.server.wire import cluster_stub


@pytest.fixture
def stub(service):
    with cluster_stub(service) as stub:
        yield stub
