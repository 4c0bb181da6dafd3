import contextlib
import itertools
import os
import signal
import uuid
from pathlib import Path

import pytest

from tests.api.wire import stub_of
from tests.services import NO_WARM_SLOTS, ForkedService
from watchbill_server.testing import Service

# A shell starts a background job with SIGINT and SIGQUIT ignored, and nohup one with SIGHUP.
# Every child would inherit that.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Puts slow tests first in each worker's share, so that none is left running alone at the end.

    `--dist worksteal` cuts the list into one equal slice for each worker.
    """
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1))
    slow = [item for item in items if item.get_closest_marker("slow")]
    rest = [item for item in items if not item.get_closest_marker("slow")]
    for worker in range(workers):
        start = worker * len(items) // workers
        rest[start:start] = slow[worker::workers]
    items[:] = rest


def assert_no_bug_was_logged(service):
    log = service.log()
    assert "Traceback" not in log, log


@pytest.fixture(scope="session")
def service(watchbill_service):
    """Shared by the tests of one process. Never stop it."""
    yield watchbill_service
    assert_no_bug_was_logged(watchbill_service)


@pytest.fixture
def own_service(request, tmp_path):
    """Starts services for one test alone. Takes the arguments of Service.

    Outside tests/systems they are forks, and their default cluster has warm slots only if `warm`.
    """
    is_system_test = request.path.is_relative_to(Path(__file__).with_name("systems"))
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:

        def start(*, config="", warm=is_system_test, **options):
            if not warm and "clusters" not in config:
                config += NO_WARM_SLOTS
            kind = Service if is_system_test else ForkedService
            folder = tmp_path / f"service{next(numbers)}"
            service = stack.enter_context(kind(folder, config=config, **options))
            stack.callback(assert_no_bug_was_logged, service)
            return service

        yield start


@pytest.fixture
def own_etcd(tmp_path):
    """Starts etcds for one test alone. Takes the arguments of EtcdServer."""
    # Here, since the frameworks' environments lack what it imports.
    from tests.etcd_server import EtcdServer

    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            EtcdServer(tmp_path / f"etcd{next(numbers)}", **options)
        )


@pytest.fixture
def stub(service):
    with stub_of(service) as stub:
        yield stub


@pytest.fixture
def client(service):
    with service.client() as client:
        yield client


@pytest.fixture
def app(service):
    name = f"app-{uuid.uuid4().hex[:8]}"
    yield name
    with service.client() as client:
        client.delete_app(name)
