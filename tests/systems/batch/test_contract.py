import pytest

from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import LISTEN, config_for
from watchbill_server.testing import DriverContract


class TestContract(DriverContract):
    patience = PATIENCE

    @pytest.fixture(scope="class")
    @classmethod
    def config(cls, running_scheduler):
        return config_for(running_scheduler)

    @pytest.fixture(scope="class")
    @classmethod
    def service_options(cls):
        return {"args": LISTEN}

    @pytest.fixture
    def scheduler_jobs(self, scheduler):
        return lambda: [f"{job_id} {name}" for job_id, name in scheduler.jobs().items()]
