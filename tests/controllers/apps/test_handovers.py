"""Successors that are queued before a node's walltime, and what becomes of the old node."""

import copy

import pytest

from tests import handovers
from tests.controllers.apps.world import AppWorld
from tests.etcd_server import free_port
from tests.support import eventually
from tests.traffic import SERVER
from watchbill_server.model import node_state
from watchbill_server.model.app_versions import STABLE
from watchbill_server.model.handovers import successors_lead
from watchbill_server.records.records_pb2 import JobRecord
from watchbill_server.store.tables import Txn


class LimitedWorld(AppWorld):
    """Its scheduler gives each job 100 s, whatever was asked, and ends it `overrun` s late."""

    overrun = 0
    is_full = False

    def _live(self, record):
        if record.node.state == node_state.PENDING and self.is_full:
            return
        job = self.state.jobs.get(record.job)
        if job and self.now >= job.ends_at + self.overrun:
            self.end(record, "walltime")
            return
        super()._live(record)
        started = copy.copy(self.state.nodes[record.node.id])
        if started.job == "job":
            started.job = tag = started.node.id
            self.commit(Txn().put(self.state.jobs, tag, JobRecord(ends_at=self.now + 100)))
            self._write(started)

    def ends(self):
        ended = (one for one in self.events if one.kind in ("node_finished", "node_failed"))
        return [(one.kind, one.reason) for one in ended]


@pytest.mark.parametrize(
    ("walltime", "took", "drain", "asked", "lead"),
    [
        (600, 100, 0, 0, 200),
        (600, 1, 0, 0, 60),
        (86_400, 1, 0, 0, 300),
        (86_400, 1000, 0, 0, 2000),
        (600, 500, 0, 0, 300),
        (600, 1, 30, 0, 90),
        (600, 500, 200, 0, 450),
        (600, 1, 30, 500, 500),
        (600, 1, 30, 20, 90),
        (600, 1, 30, 7200, 450),
    ],
)
def test_a_successors_lead(walltime, took, drain, asked, lead):
    assert successors_lead(walltime, took, drain, asked) == lead


@pytest.mark.parametrize(
    ("settings", "end"),
    [
        ({}, ("node_failed", "walltime")),
        ({"drain": 5}, ("node_finished", "released")),
        ({"replace_ahead": 30}, ("node_finished", "released")),
        ({"replace_ahead": 99}, ("node_finished", "released")),
        ({"replace_ahead": "2h"}, ("node_finished", "released")),
    ],
)
def test_the_count_holds_through_a_limit_that_only_the_scheduler_knows(settings, end):
    world = LimitedWorld()
    world.up("1", count=2, **settings)
    world.run(2)
    world.fewest_ready = 1000
    world.run(110)
    assert world.fewest_ready == 2
    assert set(world.ends()) == {end}


def test_an_old_node_stays_while_its_successor_is_queued():
    world = LimitedWorld()
    world.up("1", count=2, replace_ahead=60)
    world.run(2)
    world.is_full = True
    world.run(35)
    assert len(world.workers()) == 2
    world.run(50)
    assert (len(world.workers()), world.serving()) == (4, ["1", "1"])
    world.is_full = False
    world.run(2)
    assert (world.serving(), len(world.ends())) == (["1", "1"], 2)


def two_generations_expiring():
    world = LimitedWorld()
    world.overrun = 150
    world.up("1", count=2)
    world.run(200)
    return world


def test_two_generations_that_expire_at_once_run_to_their_ends():
    world = two_generations_expiring()
    assert (len(world.serving()), world.ends()) == (6, [])
    world.scale(0)
    world.run(3)
    assert not world.workers()


def test_a_lower_count_stops_expiring_nodes_too():
    world = LimitedWorld()
    world.up("1", count=3, replace_ahead=60)
    world.run(2)
    world.is_full = True
    world.run(50)
    world.scale(1)
    world.run(3)
    assert (len(world.workers()), world.serving()) == (2, ["1"])


def test_a_fresh_process_in_an_expiring_job_keeps_its_successor():
    world = LimitedWorld()
    world.up("1", count=1)
    world.run(95)
    old = min(world.workers(), key=lambda one: one.started_at)
    world._write(node_state.restart(old, world.now, in_place=True))
    world.run(2)
    assert (len(world.workers()), world.ends()) == (2, [])


def test_an_update_ends_although_nodes_hand_over_before_min_healthy():
    world = LimitedWorld()
    for version in "12":
        world.up(version, count=1, replace_ahead=80, update={"min_healthy": 50})
        world.run(130)
    assert set(world.serving()) == {"2"}
    assert world.versions()[-1].state == STABLE


@pytest.mark.slow
def test_two_servers_hand_over_and_lose_no_request(client, app):
    handovers.two_servers(client, app, walltime=20, drain=2, replace_ahead=15)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "end"),
    [({"walltime": 4}, "walltime"), ({"walltime": 600, "replace_ahead": 597}, "released")],
)
def test_a_successor_on_the_same_host_waits_for_a_fixed_port(client, app, settings, end):
    worker = {"command": SERVER, "count": 1, "port": free_port(), **settings}
    client.apply_app(app, workers={"default": worker})

    def events(kind):
        return [one for one in client.watch_events(app, follow=False) if one.kind == kind]

    first, second, *_ = eventually(lambda: len(ready := events("node_ready")) > 1 and ready, 60)
    assert first.address == second.address
    assert client.get_node(first.node_id).reason == end
    assert "port_in_use" not in [one.reason for one in events("node_failed")]


@pytest.mark.parametrize("settings", [{}, {"drain": 5}, {"replace_ahead": 70}])
@pytest.mark.parametrize("env", [{"QUEUED": ""}, {"BROKEN": ""}])
def test_old_nodes_get_successors_ahead_while_an_update_is_stuck(settings, env):
    world = LimitedWorld()
    world.up("1", count=3, **settings)
    world.run(5)
    world.up("2", count=3, env=env, update={"revert": False}, **settings)
    world.run(220)
    assert (world.fewest_ready, set(world.serving())) == (3, {"1"})
    assert world.most_running <= 7
    world.up("3", count=3, **settings)
    world.run(20)
    assert (world.fewest_ready, set(world.serving())) == (3, {"3"})


def test_an_update_leaves_the_queued_successors_their_places():
    world = LimitedWorld()
    world.up("1", count=2, replace_ahead=60)
    world.run(2)
    world.is_full = True
    world.run(45)
    before = {one.node.id for one in world.workers()}
    world.up("2", count=2, replace_ahead=60)
    world.run(5)
    assert before < {one.node.id for one in world.workers()}
    world.is_full = False
    world.run(20)
    assert (world.fewest_ready, world.serving()) == (2, ["2", "2"])
