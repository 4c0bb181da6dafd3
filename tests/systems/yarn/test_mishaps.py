"""The ResourceManager, a master, the service or someone else misbehaves."""

import signal

import pytest

from tests.support import is_running
from tests.systems.batch.test_mishaps import counting_runs, same_process
from tests.systems.batch.user import LISTEN, User, until

IGNORES_TERM = ["sh", "-c", "trap '' TERM; echo up; sleep 600"]


def application_of(node):
    return node.job_id.partition(".")[0]


def test_a_replica_is_killed_with_jobs_queued_and_running(user):
    user.ask(4, gpus=1)
    until(lambda: len(user.nodes("ready")) == 2)
    queued = {user.until_queued(node).job_id for node in user.nodes("submitted")}
    gone, kept = user.nodes("ready")
    user.service.kill()
    try:
        user.scheduler.cancel(gone.job_id)
        until(lambda: gone.job_id not in user.jobs())
    finally:
        user.service.start()
    assert user.until_ended(gone).state == "failed"
    until(lambda: len(user.nodes("ready")) == 2)
    assert same_process(user.now(kept)) == same_process(kept)
    assert {job.job_id for job in user.client.list_jobs()} == {kept.job_id, *queued}


@pytest.fixture
def take_over(scheduler):
    """The standby has little patience with masters, so afterwards the first manager returns."""
    scheduler.start_manager(1, {"yarn.am.liveness-monitor.expiry-interval-ms": 15_000})
    yield lambda: scheduler.activate(1)
    scheduler.start_manager(0)
    scheduler.kill("rm1")
    scheduler.activate(0)
    scheduler.until_hosts_report()


def test_workers_outlive_a_manager_and_then_the_liveness_interval(take_over, user, tmp_path):
    hadoop = user.scheduler
    running, leaving = user.request(gpus=1), user.request(gpus=1)
    queued = user.until_queued(*user.ask(1, counting_runs(tmp_path), gpus=1))
    hadoop.kill("rm0")
    try:
        until(lambda: f"{hadoop.urls[1]} stands by" in user.now(queued).message)
        assert user.now(queued).reason == "scheduler_unreachable"
        user.client.release_worker(user.app, leaving.id, no_wait=True)
        until(lambda: not is_running(leaving.pid))
    finally:
        take_over()
    plain = hadoop.submit_plain("sleep 600")
    assert user.until(queued, state="ready").job_id == queued.job_id
    assert user.until_ended(leaving).state == "finished"
    assert application_of(user.request()) == application_of(running)

    # This master never reports in, and is younger than ours.
    until(lambda: plain not in hadoop.applications())
    assert "timed out" in hadoop.get(f"apps/{plain}")["app"]["diagnostics"]
    assert len(hadoop.attempts(application_of(running))) == 1
    assert same_process(user.now(running)) == same_process(running)
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_a_master_is_killed_and_then_so_is_the_successor_that_inherits_its_workers(user, tmp_path):
    running, leaving = user.request(gpus=1), user.request(gpus=1)
    queued = user.until_queued(*user.ask(1, counting_runs(tmp_path), gpus=1))
    application = application_of(running)
    user.scheduler.master_process(application).kill()
    until(
        lambda: user.now(queued).job_id.partition(".")[2] not in ("", queued.job_id.split(".")[1])
    )
    assert len(user.scheduler.attempts(application)) == 2
    user.client.release_worker(user.app, leaving.id)
    queued = user.until(queued, state="ready")
    assert same_process(user.now(running)) == same_process(running)
    # An inherited job can be cancelled too.
    (job,) = [job for job in user.client.list_jobs() if job.job_id == running.job_id]
    user.client.cancel_job(job.id)
    assert user.until_ended(running).reason == "cancelled"
    assert (tmp_path / "runs").read_text() == "ran\n"
    user.scheduler.master_process(application).kill()
    assert user.until_ended(queued).reason == "master_failed"
    until(lambda: not is_running(queued.pid))


def test_a_node_manager_is_stopped(user):
    hadoop = user.scheduler
    user.ask(2, gpus=1)
    nodes = until(lambda: len(ready := user.nodes("ready")) == 2 and ready)
    masters_host = hadoop.applications()[application_of(nodes[0])]["amHostHttpAddress"]
    kept, lost = sorted(nodes, key=lambda node: node.host not in masters_host)
    hadoop.kill(lost.host, signal.SIGTERM)
    try:
        assert user.until_ended(lost).reason == "host_failed"
        until(lambda: [h.name for h in user.client.list_hosts("hpc") if h.available] == [kept.host])
    finally:
        hadoop.start_node_manager(next(one for one in hadoop.machines if one.name == lost.host))
        hadoop.until_hosts_report()
    assert same_process(user.now(kept)) == same_process(kept)


def test_the_application_is_killed_behind_our_back(user):
    node = user.request(IGNORES_TERM)
    until(lambda: "up" in user.log(node))
    user.scheduler.kill_application(application_of(node))
    ended = user.until_ended(node)
    assert (ended.state, ended.reason) == ("failed", "cancelled")
    assert "killed by user" in ended.scheduler_reason
    until(lambda: not is_running(node.pid))


def test_a_master_waits_for_room_and_leaves_nothing_but_the_bystander(scheduler, own_service):
    """The queue has room for one master, which a bystander that looks like ours takes."""
    config = scheduler.config(main='partition = "small"')
    service = own_service(config=config, args=LISTEN)
    with service.client() as client:
        user = User(service, client, scheduler, "app")
        disguise = {
            "application-name": "watchbill hpc small",
            "application-type": "watchbill",
            "application-tags": {"tag": [user.prefix.rstrip("-")]},
        }

        def in_small():
            return {id for id, one in scheduler.applications().items() if "small" in one["queue"]}

        bystander = scheduler.submit_plain("sleep 600", "small", **disguise)
        try:
            first = user.until_queued(*user.ask())
            assert "AM resource limit exceeded" in first.scheduler_reason
            client.release_worker(user.app, first.id)
            until(lambda: in_small() == {bystander})
            second = user.until_queued(*user.ask())
            assert bystander in in_small()
        finally:
            scheduler.kill_application(bystander)
        ready = user.until(second, state="ready")
        client.release_worker(user.app, second.id)
        until(lambda: not in_small())
        assert scheduler.get(f"apps/{application_of(ready)}")["app"]["finalStatus"] == "SUCCEEDED"
