"""A replica of 0.1.0 and one of today share an etcd."""

from tests.api.wire import Registration, seconds, stub_of
from tests.support import SLEEP
from tests.systems.batch.user import LISTEN, config_for, until
from tests.systems.upgrade.releases import NEW, OLD, processes, runner_of
from watchbill import Client

LOCAL = '[clusters.here]\ndriver = "local"'
TEMPLATES = {
    "default": {"command": SLEEP, "queue": "here", "env": {"B": "1", "A": "2"}, "count": 1},
    "batch": {"command": SLEEP, "queue": "hpc", "walltime": "30m", "cpu": 1, "count": 1},
}


def leads(client):
    status = client.get_status()
    return {cluster.replica for cluster in status.clusters} == {status.replica}


def test_a_member_that_pings_moves_to_an_old_replica_and_stays_listed(etcd, replica):
    new, old = (replica(python, args=["--etcd", etcd.url]) for python in (NEW, OLD))
    with (
        Client([new.address, old.address], token=new.token, ca=new.ca) as client,
        old.client() as via_old,
        stub_of(old) as stub,
    ):
        client.register("shop", "pings:1", state="ready", pings=True)
        with via_old.watch_supervisors("shop") as lists:
            next(current for current in lists if current.addresses)
            new.kill()
            silent = Registration(stub, app="clock", address="silent:1", ttl=seconds(13))
            assert silent.ending() == "SESSION_EXPIRED"
            via_old.register("shop", "last:1", state="ready")
            assert next(lists).addresses == ("last:1", "pings:1")


def test_no_node_is_replaced_when_leadership_moves_either_way(etcd, scheduler, replica):
    options = {"config": config_for(scheduler, LOCAL), "args": [*LISTEN, "--etcd", etcd.url]}
    old = replica(OLD, **options)
    with old.client(app="shop") as via_old:
        until(lambda: leads(via_old))
        new = replica(NEW, **options)
        with new.client(app="shop") as via_new:
            via_new.apply_app("shop", workers=TEMPLATES)
            via_new.wait_app("shop", timeout=60)
            first = via_new.request_worker(command=SLEEP, queue="hpc", request_id="first")
            running = processes(via_new)
            assert (len(running), runner_of(first)) == (3, OLD)

            old.stop()
            until(lambda: leads(via_new))
            # Once these have run, the new leader has looked at the app and at both clusters.
            via_new.scale("shop", 2, timeout=60)
            second = via_new.request_worker(command=SLEEP, queue="hpc")
            assert processes(via_new).items() > running.items()
            running = processes(via_new)
            assert (len(running), runner_of(second)) == (5, NEW)
            old.start()
            assert not [one for one in via_new.get_status().warnings if "disagree" in one]

        new.kill()
        until(lambda: leads(via_old))
        via_old.scale("shop", 3, timeout=60)
        again = via_old.request_worker(command=SLEEP, queue="hpc", request_id="first")
        assert again.id == first.id
        assert processes(via_old).items() > running.items()
        assert len(processes(via_old)) == 6
        assert via_old.reconstruct_worker("shop", second.id).job_id == second.job_id
        assert via_old.down("shop").released_count == 6
        until(lambda: not scheduler.jobs() and not via_old.list_jobs())
