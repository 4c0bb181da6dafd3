import uuid

import pytest

from tests.conftest import assert_no_bug_was_logged
from tests.services import ForkedService

CLUSTERS = """
default_queue = "roomy/default"
[clusters.roomy]
driver = "dummy"
hosts = 100
[clusters.roomy.queues.default]
[clusters.roomy.queues.two]
total_nodes = 2
[clusters.roomy.queues.nine]
total_cpu = 9
[clusters.small]
driver = "dummy"
hosts = 1
slots = 2
[clusters.slow]
driver = "dummy"
start_delay = "1h"
[clusters.unhurried]
driver = "dummy"
start_delay = "2s"
[clusters.broken]
driver = "dummy"
fail_every = 1
"""


@pytest.fixture(scope="session")
def dummy_service(tmp_path_factory):
    with ForkedService(tmp_path_factory.mktemp("apps"), config=CLUSTERS) as service:
        yield service
        assert_no_bug_was_logged(service)


@pytest.fixture
def dummy(dummy_service):
    """A client of pretend clusters, with an app of its own."""
    with dummy_service.client(app=f"app-{uuid.uuid4().hex[:8]}") as client:
        yield client
        client.down(client.app)
