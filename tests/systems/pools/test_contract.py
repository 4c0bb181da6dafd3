import os
import signal

import psutil
import pytest

from tests.support import SLEEP, is_running
from tests.systems.pools.agents import POOL, Agent
from watchbill_server.testing import DriverContract


class TestPool(DriverContract):
    """The service is a pool's scheduler, so what the contract asks of `submit`, `observe`, `cancel`
    and `hosts` is asked of the service here."""

    @pytest.fixture(scope="class")
    @classmethod
    def config(cls):
        return POOL

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def agent(cls, contract_service, tmp_path_factory):
        with Agent(contract_service, tmp_path_factory.mktemp("host"), "one", "--cpu=4") as agent:
            yield agent

    @pytest.fixture
    def scheduler_jobs(self, agent):
        """A runner's file is named by its tag, rank, pid and start."""
        return lambda: [
            path.name
            for path in agent.state.glob("runners/*/*.*.*.*")
            if is_running(int(path.name.split(".")[2]))
        ]

    # No driver looks for a pool's jobs: any replica reads their records. See test_hosts.py.
    test_another_replica_finds_a_job_by_its_tag_alone = None
    test_another_replica_can_use_a_stored_handle = None
    test_jobs_with_another_prefix_are_not_seen = None

    def test_a_job_is_listed_from_its_submit_until_it_is_cancelled(self, user):
        node = user.request(SLEEP)
        [job] = user.jobs()
        assert job.job_id == node.job_id != ""
        assert user.bench.listed(job.id)
        user.client.cancel_job(job.job_id)
        assert user.until_ended(node).reason == "cancelled"
        user.until_no_job()

    def test_cancelling_spares_a_job_with_another_tag(self, user):
        spared, control = user.request(SLEEP), user.request(SLEEP)
        user.client.cancel_job(control.job_id)
        user.until_ended(control)
        assert (is_running(spared.pid), is_running(control.pid)) == (True, False)

    def test_a_job_ends_with_its_runner(self, user):
        node = user.request(SLEEP)
        os.kill(psutil.Process(node.pid).parent().ppid(), signal.SIGKILL)
        ended = user.until_ended(node)
        assert (ended.reason, ended.exit_code, is_running(node.pid)) == ("job_ended", 137, False)

    def test_hosts_are_sane(self, user):
        [host] = user.client.list_hosts("lab")
        assert (host.available, host.queues) == (True, (user.bench.queue_path,))
        assert 0 <= host.free_cpu <= host.total_cpu == 4
        assert 0 < host.free_memory_bytes <= host.total_memory_bytes

    def test_a_dry_run_submits_nothing_and_shows_no_ticket(self, user):
        check = user.client.check_request(user.app, 2, together=True, command=SLEEP)
        assert (check.feasibility, check.script, user.jobs()) == ("now", "", [])

    @pytest.mark.parametrize("need", [{"gpus": 1024}, {"resources": {"licence": "1"}}])
    def test_a_need_is_passed_on_or_refused_by_name(self, user, need):
        assert "fits no host" in user.client.check_request(user.app, command=SLEEP, **need).message
        for field in ("image", "account", "qos"):
            check = user.client.check_request(user.app, command=SLEEP, **{field: "x"})
            assert (check.feasibility, check.message.partition(":")[0]) == ("never", field)

    def test_a_wish_for_hosts_keeps_no_job_from_running(self, user):
        wish = {"command": SLEEP, "preferred_hosts": ["no-such-host"]}
        assert user.client.request_worker(user.app, **wish).host == "one"

    def test_the_ticket_shows_in_no_listing(self, user, contract_service):
        for process in psutil.Process(user.request(SLEEP).pid).parents()[:3]:
            assert contract_service.token not in str((process.cmdline(), process.environ()))
