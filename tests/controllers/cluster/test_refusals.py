"""Refusals that pass by themselves."""

import itertools

import pytest

from tests.controllers.cluster.world import RULES, World
from watchbill_server.drivers import NoAnswerError, TryLaterError, Wait
from watchbill_server.model import node_state


def run(world, seconds, cap, waits_for=Wait.QUOTA, step=1):
    """Runs a scheduler that holds at most `cap` jobs. Returns how many it was offered."""
    offered = 0
    for _ in range(0, seconds, step):
        for tag in sorted(world.observed.submitting):
            offered += 1
            refusal = TryLaterError(f"no room at {world.now}", waits_for)
            world.submit(tag, refusal if len(world.scheduler) >= cap else "accepted")
        for job_id in world.queued():
            world.start_job(job_id)
        world.poll()
        world.reconcile()
        world.now += step
    return offered


def ready(world):
    return [one for one in world.nodes() if one.node.state == node_state.READY]


def test_a_long_line_costs_one_submit_a_round_and_keeps_its_order():
    world = World(limit=500)
    world.request(60)
    run(world, 8, cap=2)
    waiting = [node_state.to_public(one) for one in world.nodes() if not one.was_ready]
    assert {(node.reason, node.scheduler_reason[:7]) for node in waiting} == {
        ("waiting_for_quota", "no room")
    }
    revision = world.state.revision
    offered = run(world, 200, cap=2, step=4)
    assert 3 <= offered <= 7 and world.state.revision - revision <= 2 * offered + 1
    assert len(world.live_nodes()) == 60 and not any(one.lost_submits for one in world.nodes())

    for first in range(3):
        assert sorted(one.index for one in ready(world)) == [first, first + 1]
        world.release(oldest := min(ready(world), key=lambda one: one.index))
        world.end_job(oldest.node.job_id)
        run(world, 5, cap=2)

    run(world, 70, cap=60)
    assert len(ready(world)) == 57 and not world.observed.backoffs


@pytest.mark.parametrize("together", [False, True])
def test_nodes_wait_for_a_drained_queue_and_other_queues_do_not(together):
    world = World(queues="ab")
    world.request(3, together, queue="a")
    run(world, 16, cap=0, waits_for=Wait.HOLD)
    assert {one.concern.reason for one in world.nodes()} == {"waiting_for_scheduler"}
    world.request(queue="b")
    run(world, 2, cap=9)
    assert [one.node.queue for one in ready(world)] == ["c/b"]
    run(world, 30, cap=9)
    assert len(ready(world)) == 4


@pytest.mark.parametrize(("waits_for", "slots"), [(Wait.QUOTA, 0), (Wait.HOLD, 2)])
def test_warm_slots_of_any_queue_give_way_to_a_cap_only(waits_for, slots):
    world = World(warm=1, queues="ab")
    world.settle()
    world.request(cpu=2, queue="a")
    run(world, 10, cap=0, waits_for=waits_for)
    assert (
        sum(
            not row.value.slot.retiring
            for row in world.state.jobs.rows.values()
            if row.value.HasField("slot")
        )
        == slots
    )


def test_a_scheduler_that_does_not_answer_fails_no_node():
    world = World()
    world.request()
    submits = itertools.count()
    for _ in range(20):
        for tag in list(world.observed.submitting):
            world.submit(tag, NoAnswerError("Socket timed out"))
            next(submits)
        world.poll()
        world.reconcile()
        world.now += RULES.settle_time + 1
    assert next(submits) > 3 and len(world.live_nodes()) == 1
