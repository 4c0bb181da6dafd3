import pytest

from tests.systems.batch.test_contract import TestContract as OnBatchSchedulers
from tests.systems.batch.user import until
from watchbill_server.drivers import RefusedError


class TestContract(OnBatchSchedulers):
    @pytest.fixture(scope="class")
    @classmethod
    def config(cls, running_scheduler):
        return running_scheduler.config()

    @pytest.fixture
    def scheduler_jobs(self, running_scheduler):
        scheduler = running_scheduler

        def lines():
            """A container shows its tag only once it is launched."""
            until(lambda: scheduler.containers().keys() == scheduler.jobs().keys())
            return [f"{job_id} {tag}" for job_id, tag in scheduler.jobs().items()]

        return lines

    def test_a_master_refuses_a_container_that_is_too_large_and_goes_on(self, bench):
        driver = bench.driver()
        with pytest.raises(RefusedError, match=r"vCores:5.* is over the queue's largest"):
            bench.submit(driver, bench.job(cpu=5))
        bench.until_running(driver, bench.submit(driver, bench.job(cpu=4)))


del OnBatchSchedulers
