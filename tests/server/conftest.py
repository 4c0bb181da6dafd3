import pytest

from tests.server.wire import stub_of


@pytest.fixture
def stub(service):
    with stub_of(service) as stub:
        yield stub
