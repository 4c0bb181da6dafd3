"""The real end of a node's job, as the records have it."""

import dataclasses

from tests.controllers.cluster.world import World
from watchbill.runner.v1.runner_pb2 import Hello
from watchbill_server.model import node_state
from watchbill_server.model.deadlines import deadline_of
from watchbill_server.runners import reports


def running(**asked):
    world = World()
    world.request(**asked)
    world.settle(step=0)
    return world


def observe(world, **fields):
    for job_id, seen in world.scheduler.items():
        world.scheduler[job_id] = dataclasses.replace(seen, **fields)
    world.settle(step=0)
    return deadline_of(world.state, world.nodes()[0])


def test_the_schedulers_end_replaces_what_was_asked_and_is_written_only_when_it_moves():
    world = running(walltime={"seconds": 90})
    assert observe(world) == world.now + 90
    assert observe(world, ends_at=world.now + 120) == world.now + 120
    revision = world.state.revision
    assert observe(world, ends_at=world.now + 121) == world.now + 120
    assert world.state.revision == revision
    assert observe(world, ends_at=world.now + 600) == world.now + 600


def test_a_runner_brings_its_jobs_time_left_with_its_claim():
    assert observe(running()) is None
    world = World()
    world.request()
    world.reconcile()
    hello = Hello(runner_id="r", job_id="1", time_left={"seconds": 3600})
    assert world.commit(reports.claim(world.state, world.nodes()[0].job, hello, world.now))
    assert deadline_of(world.state, world.nodes()[0]) == world.now + 3600


def test_a_notice_of_preemption_stops_the_node():
    world = running()
    observe(world, reason="preempted")
    node = world.nodes()[0].node
    assert (node.state, node.reason) == (node_state.STOPPING, "preempted")
