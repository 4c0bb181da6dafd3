"""Jobs of this account that another installation submitted."""

import shutil

import pytest

from tests.support import SLEEP, eventually, is_running, run_cli
from watchbill import NotFoundError
from watchbill_server.drivers import Handle
from watchbill_server.model import clusters, tags
from watchbill_server.records.records_pb2 import ClusterRecord, Installation

LOCAL = "[clusters.local]\ndriver = 'local'\n[clusters.local.queues.default]\nwarm = 0"


def test_the_jobs_of_a_lost_state_folder_are_shown_and_left_alone(own_service):
    service = own_service(config=LOCAL)
    with service.client() as client:
        lost = client.request_worker("demo", command=SLEEP)
    service.stop()
    shutil.rmtree(service.state_dir)
    service.start()
    with service.client() as client:
        [job] = eventually(
            lambda: [j for j in client.list_jobs(include_foreign=True) if j.job_id == lost.job_id]
        )
        assert job.foreign and job.unrecorded
        assert not client.list_jobs(unrecorded=True)
        assert job.id in run_cli(service, "jobs", "--unrecorded").stdout
        assert "of another installation" in run_cli(service, "status").stdout
        with pytest.raises(NotFoundError, match="another installation's, and is left alone"):
            client.cancel_job(job.job_id)
        assert is_running(lost.pid)


def test_only_other_installations_tags_are_kept_and_only_so_many():
    ours, theirs = (Installation(id=tags.random_id(10), epoch=tags.random_id(4)) for _ in range(2))
    names = ["wb-my-own-job", "bash", tags.new_tag(ours, "another-cluster")]
    names += [tags.new_tag(theirs, "hpc") for _ in range(600)]
    record = ClusterRecord()
    clusters.set_foreign_jobs(record, ours, (Handle(name, "1") for name in names))
    assert (len(record.foreign_jobs), record.foreign_job_count) == (500, 600)
