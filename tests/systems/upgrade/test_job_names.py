"""Release 0.1.0 named a job by its tag alone. Each release follows the other's queued jobs."""

from tests.support import SLEEP
from tests.systems.batch.user import LISTEN, User, config_for, until
from tests.systems.upgrade.releases import NEW, OLD


def test_queued_jobs_are_followed_and_cancelled_under_either_name(etcd, scheduler, replica):
    config = config_for(scheduler, main="submit_args = '--hold'")
    options = {"config": config, "args": [*LISTEN, "--etcd", etcd.url]}
    queued = []
    for release in (OLD, NEW, OLD):
        service = replica(release, **options)
        with service.client() as client:
            user = User(service, client, scheduler, "shop")
            # By the time this job is seen to wait, this replica has polled for the earlier ones.
            queued.append(user.until_queued(*user.ask(command=SLEEP)))
            assert [user.until_queued(node).job_id for node in queued] == sorted(
                user.jobs(), key=int
            )
            if len(queued) == 3:
                names = [scheduler.jobs()[node.job_id][:3] for node in queued]
                assert names == ["wb-", "sho", "wb-"]
                client.down("shop")
                until(lambda: not scheduler.jobs())
        service.stop()
