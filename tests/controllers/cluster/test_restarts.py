"""`restart_on`, against a scheduler in memory."""

import dataclasses

import pytest

from tests.controllers.cluster.world import World
from watchbill.runner.v1.runner_pb2 import PHASE_ENDED, Report
from watchbill_server.drivers import JobState
from watchbill_server.model import node_reports, node_sets
from watchbill_server.model.node_state import FAILED, FINISHED, READY, STOPPING
from watchbill_server.store.feature_gates import OF_REPLICAS


def started(count=1, **asked):
    world = World(limit=500)
    world.state.replicas["r"].replica.features.extend(OF_REPLICAS)
    world.request(count, together=count > 1, **asked)
    world.settle()
    return world


def report(world, rank, reason, exit_code):
    record = next(one for one in world.nodes() if one.index == rank)
    ended = Report(
        incarnation=record.node.incarnation, phase=PHASE_ENDED, reason=reason, exit_code=exit_code
    )
    world.now += 1
    assert world.commit(node_reports.apply_report(world.state, record, ended, "", world.now))


def end_job(world, reason=""):
    ((job_id, seen),) = world.scheduler.items()
    world.end_job(job_id)
    world.scheduler[job_id] = dataclasses.replace(seen, state=JobState.ENDED, reason=reason)
    world.poll()
    world.reconcile()
    del world.scheduler[job_id]
    world.settle()


def attempts(world):
    return {(one.node.state, one.node.incarnation) for one in world.nodes()}


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize(
    ("cause", "runner_says", "scheduler_says", "is_restarted"),
    [
        ("walltime", "walltime", "", True),
        ("walltime", "terminated", "walltime", True),
        ("walltime", "exited", "", False),
        ("preempted", "terminated", "evicted", True),
        ("preempted", "terminated", "walltime", False),
        ("host_failed", None, "host_failed", True),
        ("host_failed", "exited", "host_failed", True),
        ("failed", "exited", "", True),
        ("failed", None, "", True),
        ("failed", "walltime", "", False),
        ("failed", "start_failed", "", False),
        ("failed", "terminated", "cancelled", False),
    ],
)
def test_only_the_named_causes_restart(size, cause, runner_says, scheduler_says, is_restarted):
    world = started(size, restart_on=[cause])
    if runner_says:
        report(world, 0, runner_says, 1)
        world.reconcile()
        assert world.nodes()[0].node.state == STOPPING
    end_job(world, scheduler_says)
    assert attempts(world) == {(READY, 2) if is_restarted else (FAILED, 1)}
    assert set(world.runs.values()) == {1}


@pytest.mark.parametrize("size", [1, 2])
def test_restarts_end_at_the_limit(size):
    world = started(size, restart_on=["walltime"], max_restarts=2)
    for _ in range(3):
        end_job(world, "walltime")
    assert attempts(world) == {(FAILED, 3)}
    assert "no restarts left" in world.nodes()[0].node.message


@pytest.mark.parametrize("size", [1, 2])
def test_a_release_between_two_attempts_is_final(size):
    world = started(size, restart_on=["failed"])
    report(world, 0, "exited", 1)
    world.release(world.nodes()[0])
    end_job(world)
    assert attempts(world) == {(FINISHED, 1)}


def test_warned_ranks_each_get_to_finish_and_the_first_failure_is_blamed():
    world = started(3, warn="USR1@1m", restart_on=["preempted"])
    report(world, 2, "walltime", 3)
    world.reconcile()
    assert [one.node.state for one in world.nodes()] == [READY, READY, STOPPING]
    report(world, 0, "exited", 1)
    end_job(world)
    assert node_sets.root_cause_rank(world.nodes()).index == 2


def test_a_large_set_is_restarted_whole_by_one_leader_after_another():
    world = started(60, restart_on=["failed"])
    report(world, 0, "exited", 0)
    report(world, 1, "exited", 1)
    world.end_job(*world.scheduler)
    for _ in range(12):
        world.take_over()
        world.poll()
        world.reconcile(most_changes=7)
        assert not node_sets.is_complete(world.nodes())
    world.take_over()
    world.settle(step=30)
    assert attempts(world) == {(READY, 2)}
    assert {one.restarts_left for one in world.nodes()} == {9}
