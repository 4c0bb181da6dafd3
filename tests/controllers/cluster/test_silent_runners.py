"""What becomes of nodes whose runners stop answering."""

import contextlib
import os
import signal

import pytest

from tests.controllers.cluster.world import RULES, World
from tests.support import HTTP_SERVER, SLEEP, eventually, is_running
from watchbill.v1.member_pb2 import ROLE_WORKER
from watchbill_server.controllers.cluster import silent_runners
from watchbill_server.drivers import JobState, Observation
from watchbill_server.membership import queries
from watchbill_server.model import node_state
from watchbill_server.records.records_pb2 import ReplicaRecord
from watchbill_server.store.tables import Txn


def world_with_silent(count, silent):
    world = World(limit=count)
    world.request(count, ready="tcp")
    world.settle(step=2)
    for job_id in list(world.runners)[:silent]:
        world.silence(job_id)
    return world


def listed(world):
    state = world.state
    return len(state.members.rows), queries.is_stale(state, "app", [ROLE_WORKER])


def lost(world):
    return [record.node.message for record in world.nodes() if record.node.reason == "lost"]


@pytest.mark.parametrize(("count", "silent"), [(5, 2), (2, 2), (7, 3)])
def test_silent_runners_are_unlisted_and_then_lost(count, silent):
    world = world_with_silent(count, silent)
    world.settle()
    assert (listed(world), lost(world)) == ((count - silent, False), [])
    world.settle(step=RULES.lost_after)
    assert len(lost(world)) == silent


def test_a_node_is_listed_again_when_its_runner_is_heard_and_not_for_a_new_leader():
    world = world_with_silent(2, 1)
    world.settle()
    world.take_over()
    world.poll()
    assert not world.plan().changes
    world.reconnect(next(iter(world.runners)))
    world.reconcile()
    assert listed(world) == (2, False)


def test_a_failover_unlists_nobody():
    world = world_with_silent(5, 2)
    world.commit(Txn().put(world.state.replicas, "next", ReplicaRecord()))
    world.settle()
    assert listed(world) == (5, False)


def test_when_most_are_silent_they_stay_in_a_stale_list_until_give_up_after():
    world = world_with_silent(5, 3)
    world.settle(step=RULES.lost_after)
    assert (listed(world), lost(world)) == ((5, True), [])
    [warning] = silent_runners.warnings(world.state)
    assert "cluster c are silent (3)" in warning
    world.settle(step=RULES.give_up_after)
    assert ["give_up_after" in message for message in lost(world)] == [True] * 3
    assert (listed(world), list(silent_runners.warnings(world.state))) == ((2, False), [])


def world_with_three_stuck_stopping():
    """Three of five hosts have died, and their released jobs stay, as pods there do."""
    world = world_with_silent(5, 3)
    world.settle()
    world.end_job = lambda job_id: None
    for record in world.nodes():
        if record.listing:
            world.release(record)
    world.settle()
    assert sum(one.node.state == node_state.STOPPING for one in world.nodes()) == 3
    return world


def test_releasing_the_silent_nodes_ends_the_stale_list_before_their_jobs_are_gone():
    world = world_with_three_stuck_stopping()
    assert not queries.is_stale(world.state, "app", [ROLE_WORKER])
    assert not list(silent_runners.warnings(world.state))


def test_nodes_that_are_stuck_stopping_make_no_outage():
    world = world_with_three_stuck_stopping()
    world.silence(list(world.runners)[-1])
    world.settle(step=RULES.lost_after)
    assert ["lost_after" in message for message in lost(world)] == [True]


def test_lost_after_pauses_while_the_scheduler_does_not_answer():
    world = World()
    world.request()
    world.reconcile()
    world.submit(*world.observed.submitting)
    [(job_id, seen)] = world.scheduler.items()
    world.scheduler[job_id] = Observation(seen.handle, JobState.RUNNING)
    world.settle(step=20)
    world.observed.poll_error = "timed out"
    world.now += 1000
    world.reconcile()
    world.settle(step=1)
    assert not lost(world)
    world.settle(step=10)
    assert lost(world)


def test_a_node_that_took_a_frozen_slot_gets_another_job_once_that_is_gone():
    world = World(warm=1)
    world.settle(step=2)
    [frozen] = world.frozen = set(world.runners)
    world.request()
    world.silence(frozen)
    while frozen in world.scheduler:
        assert world.nodes()[0].node.incarnation == 1
        world.now += 1
        world.reconcile()
    world.settle()
    [record] = world.nodes()
    assert (record.node.state, list(world.runs)) == (node_state.READY, [(record.node.id, 2)])


@contextlib.contextmanager
def frozen(*pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in filter(is_running, pids):
            os.kill(pid, signal.SIGCONT)


@pytest.mark.slow
def test_a_frozen_supervisor_and_a_frozen_slot_are_noticed(own_service):
    queue = '[clusters.local]\ndriver = "local"\n[clusters.local.queues.q]\nwarm = 1'
    with own_service(config=f'stop_grace = "0.5s"\n{queue}').client(app="demo") as client:
        client.apply_app(supervisor={"command": HTTP_SERVER})
        client.wait_app(timeout=30)
        [boss] = client.list_nodes()
        eventually(lambda: client.get_queue().warm_slots)
        [slot] = (int(job.job_id) for job in client.list_jobs() if job.warm)
        with frozen(boss.pid, int(boss.job_id), slot):
            worker = client.request_worker(command=SLEEP)
            assert (worker.incarnation, is_running(slot)) == (2, False)
            eventually(lambda: not client.get_supervisors().addresses)
            assert client.get_node(boss.id).reason == "runner_silent"
        eventually(lambda: list(client.get_supervisors().addresses) == [boss.address])
        assert client.get_node(boss.id).pid == boss.pid
