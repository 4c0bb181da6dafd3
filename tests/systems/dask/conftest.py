import contextlib

import pytest
from distributed import Client

from watchbill.integrations.dask import WatchbillCluster


@pytest.fixture(autouse=True)
def _finds_the_service(site, monkeypatch, tmp_path):
    monkeypatch.setenv("WATCHBILL_STATE_DIR", str(site.state_dir))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def operator(site):
    """What the service itself says of a cluster's nodes."""
    with site.client() as client:
        yield client


@pytest.fixture(params=["local/default", "hpc/main"])
def queue(request):
    return request.param


@pytest.fixture
def start(operator, slurm):
    """Gives a cluster and its client. Once it is closed, no node may be left."""

    def assert_no_node_is_left(app):
        assert operator.list_nodes(app) == []

    with contextlib.ExitStack() as stack:

        def start(n_workers=0, **options):
            # A nanny doubles the time that a worker takes to start.
            cluster = WatchbillCluster(n_workers, **{"nanny": False, **options})
            stack.callback(assert_no_node_is_left, cluster.app)
            return stack.enter_context(cluster), stack.enter_context(Client(cluster))

        yield start
