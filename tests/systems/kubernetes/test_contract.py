import json

import pytest

from tests.systems.kubernetes.cluster import PATIENCE
from tests.systems.kubernetes.user import LISTEN, config_for
from watchbill_server.testing import DriverContract


class TestContract(DriverContract):
    patience = PATIENCE

    @pytest.fixture(scope="class")
    @classmethod
    def config(cls, modest_kubeconfig):
        return config_for(modest_kubeconfig)

    @pytest.fixture(scope="class")
    @classmethod
    def service_options(cls):
        return {"args": LISTEN}

    @pytest.fixture
    def scheduler_jobs(self, cluster):
        return lambda: map(json.dumps, cluster.get("pods"))
