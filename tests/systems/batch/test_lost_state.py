"""A service that has lost its state folder, or its cluster's name, while jobs run."""

import shutil

import pytest

from tests.support import SLEEP, run_cli
from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import LISTEN, config_for, until
from watchbill_server.testing import Service


@pytest.fixture
def own(scheduler, tmp_path):
    with Service(tmp_path, config=config_for(scheduler), args=LISTEN) as service:
        yield service


def test_jobs_of_a_lost_state_folder_are_pointed_out_and_left_alone(own, scheduler):
    with own.client(app="demo") as client:
        lost = client.request_worker(command=SLEEP, timeout=PATIENCE)
    unrelated = scheduler.submit("wb-my-own-job", script="exec sleep 600")
    own.stop()
    shutil.rmtree(own.state_dir)
    own.start()
    with own.client(app="demo") as client:
        [job] = until(lambda: client.list_jobs(include_foreign=True))
        assert (job.job_id, job.foreign) == (lost.job_id, True)
        assert job.id in run_cli(own, "jobs", "--unrecorded").stdout
        assert "1 job of another installation" in run_cli(own, "status").stdout
        assert "left alone" in run_cli(own, "jobs", "cancel", job.job_id, check=False).stderr

        # A job of its own keeps it asking the scheduler.
        ours = client.request_worker(command=SLEEP, timeout=PATIENCE)
        assert scheduler.jobs().keys() == {lost.job_id, unrelated, ours.job_id}
        scheduler.cancel(lost.job_id)
        until(lambda: not client.get_status().clusters[0].foreign_job_count)


def test_the_old_name_of_a_renamed_cluster_ends_its_queued_job(own, scheduler):
    held = config_for(scheduler, main=f"submit_args = '{scheduler.hold_flag}'")

    def restart(config):
        own.stop()
        own.config = config
        own.start()

    restart(held)
    with own.client(app="demo") as client:
        client.request_workers(command=SLEEP)
        [job] = until(lambda: [job for job in client.list_jobs() if job.job_id])
    restart(held.replace("hpc", "renamed"))
    for words in (("jobs", "cancel", job.job_id), ("down", "demo")):
        done = run_cli(own, *words, check=False)
        assert done.returncode and "put it back under the old name" in done.stderr
    assert job.job_id in scheduler.jobs()
    restart(held)
    run_cli(own, "down", "demo")
    until(lambda: not scheduler.jobs())
