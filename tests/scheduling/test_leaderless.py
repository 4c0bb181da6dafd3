"""A cluster that was renamed or removed while it had jobs."""

import pytest

from tests.controllers.cluster.world import World
from tests.support import SLEEP, eventually, is_running, run_cli
from watchbill import FailedPreconditionError, InvalidArgumentError, NotFoundError
from watchbill_server.errors import ServiceError
from watchbill_server.model import leadership, queues
from watchbill_server.records.records_pb2 import Ability, ClusterRecord, Holder, ReplicaRecord
from watchbill_server.scheduling import leaderless
from watchbill_server.store.tables import Txn
from watchbill_server.util.timers import ConditionTimers

OLD = "[clusters.old]\ndriver = 'dummy'\nstart_delay = '1h'\n"
NEW = "[clusters.new]\ndriver = 'dummy'\n"
APP = "name = 'kept'\n[worker]\ncommand = ['sleep', '600']\ncount = {}\nqueue = '{}'"
CURE = "No replica drives the cluster old.*put it back.*`watchbill jobs forget old`"


def restart(service, config):
    service.stop()
    service.config = config
    service.start()


def test_each_command_says_what_is_wrong_and_the_old_name_clears_it(own_service, tmp_path):
    service, file = own_service(config=OLD), tmp_path / "app.toml"
    with service.client(app="demo") as client:
        file.write_text(APP.format(2, "old"))
        run_cli(service, "up", file, "--no-wait")
        first, second = client.request_workers(None, 2, command=SLEEP).nodes
        eventually(lambda: sum(bool(job.job_id) for job in client.list_jobs()) == 4)
        restart(service, NEW)
        job = client.list_jobs()[0]

        with pytest.raises(InvalidArgumentError, match=f"use new/default. {CURE}"):
            client.request_workers(command=SLEEP, queue="old")
        with pytest.raises(InvalidArgumentError, match=CURE):
            client.scale("kept", 3)
        with pytest.raises(NotFoundError, match=CURE):
            client.get_cluster("old")
        for call in (
            lambda: client.cancel_job(job.id),
            lambda: client.reconstruct_worker(first.id),
            lambda: client.wait_app("kept"),
            lambda: client.release_worker(first.id),
            lambda: client.down("kept"),
        ):
            with pytest.raises(FailedPreconditionError, match=CURE):
                call()
        for words in (("release", second.id), ("up", file)):
            done = run_cli(service, *words, check=False)
            assert done.returncode and "`watchbill jobs forget old`" in done.stderr
        assert any("jobs forget old" in warning for warning in client.get_status().warnings)
        assert client.request_worker("other", command=SLEEP).queue == "new/default"

        restart(service, OLD + NEW)
        client.down("kept")
        eventually(lambda: {job.cluster for job in client.list_jobs()} == {"new"})
        assert not client.get_status().warnings
        with pytest.raises(FailedPreconditionError, match="a replica drives the cluster new"):
            client.forget_jobs("new")


def test_running_nodes_are_stopped_by_their_runners_and_the_rest_is_forgotten(own_service):
    local = "[clusters.old]\ndriver = 'local'\n[clusters.old.queues.one]\ntotal_nodes = 1"
    service = own_service(config=local)
    with service.client(app="demo") as client:
        running = client.request_worker(command=SLEEP)
        [waiting] = client.request_workers("other", command=SLEEP).nodes
        # The same name with another driver is another cluster.
        restart(service, OLD)
        with pytest.raises(InvalidArgumentError, match="with the driver local"):
            client.request_workers(command=SLEEP)
        with pytest.raises(FailedPreconditionError, match="may still run"):
            client.forget_jobs("old")
        again = client.reconstruct_worker(running.id)
        assert client.down("demo").released_count == 1
        assert not is_running(again.pid)

        assert running.job_id in run_cli(service, "jobs", "forget", "old").stdout
        assert client.get_node("other", waiting.id).reason == "cancelled"
        assert not client.list_jobs()
        eventually(lambda: [one.driver for one in client.list_clusters()] == ["dummy"])
        assert client.request_workers(command=SLEEP).nodes[0].simulated


def test_a_removed_cluster_takes_requests_only_for_as_long_as_a_restart_may_take():
    world, timers = World(), ConditionTimers()
    state = world.state
    world.commit(
        Txn()
        .put(state.replicas, "r", ReplicaRecord(clusters={"new": "f"}))
        .put(state.clusters, "new", ClusterRecord(queues=state.clusters["c"].queues))
        .put(state.leaders, leadership.cluster_role("new"), Holder(replica="r"))
    )
    for now in (1, leaderless.RESTART_TIMEOUT, leaderless.RESTART_TIMEOUT + 2):
        assert queues.choose_queue(state, "c", "") == "c/q"
        assert queues.choose_queue(state, "", "") == "new/q"
        timers.start_pass(now, 0)
        for change in list(leaderless.reconcile(state, timers)):
            world.commit(change)
    with pytest.raises(ServiceError, match="there is no queue 'c'"):
        queues.choose_queue(state, "c", "")

    back = ReplicaRecord(clusters={"c": "f"}, abilities={"c": Ability(ready=True)})
    world.commit(Txn().put(state.replicas, "back", back))
    assert queues.choose_queue(state, "c", "") == "c/q"


def test_a_replica_of_the_first_release_is_a_candidate_if_it_has_the_published_settings():
    world = World()
    state = world.state
    assert not leadership.candidates(state, "c")
    world.commit(Txn().put(state.clusters, "c", ClusterRecord(fingerprint="f")))
    assert leadership.candidates(state, "c")
