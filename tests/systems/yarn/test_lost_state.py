import shutil

from tests.support import SLEEP
from tests.systems.batch.scheduler import PATIENCE
from tests.systems.batch.user import LISTEN, until


def test_the_master_of_a_lost_state_folder_is_pointed_out(scheduler, own_service):
    service = own_service(config=scheduler.config(), args=LISTEN)
    with service.client() as client:
        lost = client.request_worker("demo", command=SLEEP, timeout=PATIENCE)
    application = lost.job_id.partition(".")[0]
    service.stop()
    shutil.rmtree(service.state_dir)
    service.start()
    with service.client() as client:
        jobs = until(lambda: client.list_jobs(include_foreign=True))
    assert (application, True) in [(job.job_id, job.foreign) for job in jobs]
    assert lost.job_id in scheduler.jobs()
    scheduler.kill_application(application)
