"""Updates, reverts and outages, on a clock that the test turns."""

import copy

import pytest

from tests.controllers.apps.world import APP, ORPHAN_GRACE, AppWorld
from watchbill_server.errors import ServiceError
from watchbill_server.model.app_versions import FAILED, ON_TRIAL, STABLE
from watchbill_server.model.nodes import template_of
from watchbill_server.operations import app_rollouts, app_updates
from watchbill_server.store import feature_gates
from watchbill_server.store.tables import Txn

LEADER = {"command": ["lead", "{port}"]}
TOLD = ["work", "{supervisor}"]


@pytest.fixture
def world():
    """Has three workers of v1, which has passed its trial."""
    world = AppWorld()
    world.up("v1", count=3)
    world.run(70, tick=5)
    assert [one.state for one in world.versions()] == [STABLE]
    return world


def ids(records):
    return {record.node.id for record in records}


def test_a_good_version_is_on_trial_for_a_minute_and_is_then_never_reverted(world):
    world.up("v2", count=3)
    world.run(60)
    assert (world.serving(), world.versions()[-1].state) == (["v2"] * 3, ON_TRIAL)
    assert world.fewest_ready == 3
    world.run(15)
    assert world.kinds()[-1] == "app_update_passed"
    world.outage = True
    world.run(30)
    assert [one.state for one in world.versions()] == [STABLE, STABLE]


@pytest.mark.parametrize(
    ("env", "update", "cause"),
    [
        ({"CRASH": "8"}, None, "soon after it was ready"),
        ({"CRASH": "40"}, {"at_a_time": 3}, "soon after it was ready"),
        ({"CRASH": "70"}, {"min_healthy": "90s"}, "soon after it was ready"),
        ({"CRASH": "8"}, {"stop_first": True}, "soon after it was ready"),
        ({"SICK": "12"}, None, "became unhealthy"),
        ({"SICK": "12", "RESTARTS": ""}, None, "became unhealthy"),
        ({"BROKEN": ""}, None, "3 times in a row"),
        ({"QUEUED": ""}, {"deadline": "30s"}, "missed its deadline of 30 seconds"),
    ],
)
def test_a_bad_version_returns_to_the_last_that_worked_at_its_count(world, env, update, cause):
    world.up("v2", count=4, env=env, update=update)
    world.run(90)
    assert (world.serving(), len(world.workers())) == (["v1"] * 3, 3)
    _, bad, back = world.versions()
    assert (bad.state, back.state, back.cause) == (FAILED, STABLE, "revert to 1")
    assert world.kinds().count("app_reverted") == 1
    for number in (0, 2):
        with pytest.raises(ServiceError, match=f"{cause}.*returns to version 1"):
            app_rollouts.require_under_way(world.state, APP, number)


def test_a_slow_update_has_its_whole_minute_of_trial(world):
    world.up("v2", count=3, update={"min_healthy": "30s"})
    world.run(130)
    assert (world.serving(), world.versions()[-1].state) == (["v2"] * 3, ON_TRIAL)
    world.run(40)
    assert world.versions()[-1].state == STABLE


def test_a_bad_supervisor_is_reverted_with_the_workers_that_were_given_its_address():
    world = AppWorld()
    world.up("v1", LEADER, command=TOLD, count=2)
    world.run(70, tick=5)
    world.up("v2", {**LEADER, "env": {"CRASH": "20"}}, command=TOLD, count=2)
    world.run(60)
    [leader] = world.supervisors()
    assert (world.serving(), world.versions()[-1].cause) == (["v1"] * 2, "revert to 1")
    assert [one.keeping.supervisor for one in world.workers()] == [leader.node.address] * 2


def test_with_min_healthy_a_bad_version_takes_no_old_node(world):
    before = ids(world.workers())
    world.up("v2", count=3, env={"CRASH": "8"}, update={"min_healthy": "30s"})
    world.run(20)
    assert (ids(world.workers()), world.kinds()[-2]) == (before, "app_reverted")


def test_time_without_a_leader_counts_towards_neither_min_healthy_nor_the_deadline(world):
    before = ids(world.workers())
    world.up("v2", count=3, update={"min_healthy": "30s", "deadline": "2m"})
    world.run(5)
    world.lose_the_leader(600)
    world.run(20)
    assert before < ids(world.workers())
    world.run(90)
    assert world.serving() == ["v2"] * 3


def test_without_a_deadline_an_update_waits_and_old_nodes_are_replaced_from_the_old(world):
    world.up("v2", count=3, env={"QUEUED": ""})
    for _ in range(4):
        world.run(100, tick=10)
        world.end(next(one for one in world.workers() if one.was_ready))
    world.run(5)
    assert (world.serving(), len(world.workers())) == (["v1"] * 3, 4)
    assert world.versions()[-1].state == ON_TRIAL


def test_an_old_version_that_fails_too_is_replaced_with_backoff(world):
    world.up("v2", count=3, env={"QUEUED": ""})
    world.outage = True
    world.run(60)
    assert len(world.nodes()) < 16
    world.outage = False
    world.run(70)
    assert world.serving() == ["v1"] * 3


def test_with_revert_off_the_version_stays_and_the_old_nodes_are_kept_up(world):
    world.up("v2", count=3, env={"BROKEN": ""}, update={"revert": False})
    world.run(20)
    world.end(world.workers()[0])
    world.run(5)
    assert world.serving() == ["v1"] * 3
    assert [one.state for one in world.versions()] == [STABLE, FAILED]
    world.up("v2", count=3, env={"BROKEN": ""}, update={"revert": False})
    assert [one.state for one in world.versions()] == [STABLE, ON_TRIAL]


@pytest.mark.parametrize(
    ("update", "fewest", "most"),
    [
        ({"at_a_time": 2}, 3, 6),
        ({"stop_first": True}, 2, 3),
        ({"stop_first": True, "at_a_time": 2}, 1, 3),
    ],
)
def test_the_pace_of_an_update(world, update, fewest, most):
    world.up("v2", count=3, update=update)
    world.run(20)
    assert world.serving() == ["v2"] * 3
    assert world.fewest_ready == fewest
    assert 3 + update.get("at_a_time", 0) * (most > 3) <= world.most_running <= most


def test_a_version_that_came_up_is_returned_to_and_goes_on_with_its_trial(world):
    world.up("v2", count=3, env={"CRASH": "40"})
    world.run(12)
    world.up("v3", count=3, env={"BROKEN": ""})
    world.run(60)
    assert [one.cause for one in world.versions()[3:]] == ["revert to 2", "revert to 1"]
    assert world.serving() == ["v1"] * 3


def test_a_first_version_has_all_its_tries_and_is_nothing_to_return_to():
    world = AppWorld()
    world.up("v1", count=1, env={"CRASH": "3"})
    world.run(5)
    assert world.versions()[-1].state == ON_TRIAL
    world.up("v2", count=1, env={"BROKEN": ""})
    world.run(10)
    assert (len(world.versions()), world.kinds()[-1]) == (2, "up_failed")


def test_the_history_has_ten_versions_and_keeps_the_last_that_worked(world):
    for number in range(12):
        world.up(f"stuck{number}", count=3, env={"QUEUED": ""})
        world.run(1)
    assert [one.number for one in world.versions()] == [1, *range(5, 14)]
    assert len(world.state.app_versions.rows) == 10
    world.up("v2", count=3, env={"BROKEN": ""})
    world.run(10)
    assert world.versions()[-1].cause == "revert to 1"
    world.commit(app_updates.delete(world.state, APP, None))
    assert not (world.state.app_versions.rows or world.state.app_histories.rows)


def test_a_restart_replaces_every_node_and_one_that_fails_leaves_them(world):
    before = ids(world.workers())
    world.record(app_rollouts.restarted(world.state, APP, "", world.now))
    world.run(80)
    after = ids(world.workers())
    assert (len(after - before), world.fewest_ready) == (3, 3)
    world.up("v1", count=3)
    assert len(world.versions()) == 2
    world.record(app_rollouts.restarted(world.state, APP, "", world.now))
    world.run(2)
    [new] = [one for one in world.workers() if one.node.id not in after]
    world.end(new)
    world.run(10)
    assert (ids(world.workers()), world.versions()[-1].cause) == (after, "revert to 2")


def test_a_rollback_skips_failed_versions_and_keeps_a_count_that_scale_set(world):
    world.up("v2", count=3)
    world.run(20)
    world.up("v3", count=3, env={"BROKEN": ""})
    world.run(10)
    world.scale(2)
    world.run(1)
    world.record(app_rollouts.rolled_back(world.state, APP, 0))
    world.run(20)
    assert (world.serving(), world.versions()[-1].cause) == (["v1"] * 2, "rollback to 1")


def test_an_app_comes_back_by_itself_after_a_long_outage(world):
    world.outage = True
    world.run(14 * 60 + 60, tick=2)
    assert world.kinds()[-1] == "template_failed"
    tries = len(world.nodes())
    world.run(900, tick=10)
    assert 2 <= len(world.nodes()) - tries <= 3
    world.outage = False
    world.run(380, tick=10)
    assert world.serving() == ["v1"] * 3
    assert world.kinds()[-2:] == ["template_failed", "template_recovered"]


def test_workers_come_back_after_their_supervisor_has_been_away_past_the_orphan_grace():
    world = AppWorld()
    world.up("v1", LEADER, count=2)
    world.run(70, tick=5)
    for _ in range(80):
        for record in world.supervisors():
            world.end(record, "exited_before_ready")
        world.run(10, tick=10, are_frozen=True)
    assert [one.node.reason for one in world.workers()] == ["orphaned"] * 2
    world.run(400, tick=10)
    assert world.serving() == ["v1"] * 2


def test_taking_the_supervisor_out_leaves_the_workers():
    world = AppWorld()
    world.up("v1", LEADER, count=2)
    world.run(5)
    before = ids(world.workers())
    for _ in range(2):
        world.up("v1", count=2)
        world.run(2 * ORPHAN_GRACE, tick=20)
    assert ids(world.live_nodes()) == before


def test_workers_are_replaced_only_if_their_supervisors_address_is_gone():
    world = AppWorld()
    world.up("v1", LEADER, command=TOLD, count=2)
    world.run(70, tick=5)
    before = ids(world.workers())
    world.end(*world.supervisors())
    world.run(10)
    assert ids(world.workers()) == before
    world.release(*world.supervisors())
    world.run(2)
    world.up("v1", LEADER, command=TOLD, count=2)
    _, plan = app_updates.plans(world.state, APP, world.state.apps[APP], world.now)
    assert plan.replace_count == 2
    while not world.state.app_progress[APP].settled:
        world.run(1)
    [leader] = world.supervisors()
    given = [one.keeping.supervisor for one in world.workers() if not one.node.reason]
    assert given == [leader.node.address] * 2


def test_a_file_without_a_count_leaves_one_that_scale_set(world):
    counts = []
    for step in (None, 4, None, None):
        world.scale(step) if step else world.up("v1")
        counts.append(world.state.apps[APP].workers["default"].count)
    assert counts == [0, 4, 4, 4]


@pytest.mark.parametrize("how", ["revert", "rollback"])
def test_a_count_that_scale_set_is_still_left_alone_after_going_back_to_it(world, how):
    world.scale(2)
    world.run(5)
    world.up("v2", count=4, env={"BROKEN": ""}, update={"revert": how == "revert"})
    world.run(10)
    if how == "rollback":
        world.record(app_rollouts.rolled_back(world.state, APP, 0))
    world.up("v1")
    world.run(10)
    assert world.serving() == ["v1"] * 2


def test_a_plan_counts_the_nodes_near_their_walltime_that_it_stops():
    world = AppWorld()
    world.up("v1", count=2, walltime=100)
    world.run(3)
    lowered = copy.copy(world.state.apps[APP])
    lowered.workers["default"].count = 0
    [plan] = app_updates.plans(world.state, APP, lowered, world.now + 95)
    assert plan.release_count == 2


def test_an_up_that_another_has_superseded_fails(world):
    world.up("v2", count=3)
    world.up("v2", count=3)
    app_rollouts.require_under_way(world.state, APP, 2)
    world.up("v3", count=3)
    with pytest.raises(ServiceError, match="superseded by version 3"):
        app_rollouts.require_under_way(world.state, APP, 2)


def test_what_a_replica_of_0_1_0_stores_or_deletes_reaches_the_history(world):
    state = world.state
    app = copy.copy(state.apps[APP])
    app.workers["default"].env.update(V="v2", CRASH="8")
    world.commit(Txn().put(state.apps, APP, app))
    world.run(30)
    assert [one.cause for one in world.versions()] == ["up", "up", "revert to 1"]
    world.commit(Txn().delete(state.apps, APP).delete(state.app_progress, APP))
    world.run(1)
    assert not (state.app_versions.rows or state.app_histories.rows)


def test_beside_a_replica_of_0_1_0_a_plain_app_is_updated_and_never_reverted(world):
    world.set_replica("old", ())
    world.up("v2", count=3, env={"CRASH": "8"})
    world.run(30)
    assert len(world.versions()) == 2
    assert not feature_gates.fence(world.state, world.state.apps[APP]).writes
    with pytest.raises(ServiceError, match=r"Template\.update"):
        world.up("v3", count=3, update={"revert": False})


def test_an_update_policy_replaces_no_node(world):
    before = ids(world.workers())
    world.up("v1", count=3, update={"deadline": "10m"})
    world.run(10)
    assert (ids(world.workers()), world.versions()[-1].changes) == (before, ["default: update"])


class CrowdedWorld(AppWorld):
    """Its scheduler has room for two nodes of v1."""

    def _live(self, record):
        is_v1 = template_of(self.state, record).env["V"] == "v1"
        if record.was_ready or not is_v1 or self.serving().count("v1") < 2:
            super()._live(record)


@pytest.mark.parametrize("first_count", [0, 3])
def test_a_version_that_has_worked_below_its_count_is_returned_to(first_count):
    world = CrowdedWorld()
    world.up("v1", count=first_count)
    world.run(1)
    world.scale(3)
    world.run(140, tick=5)
    world.up("v2", count=3, env={"CRASH": "8"})
    world.run(30)
    assert (world.serving(), world.versions()[-1].cause) == (["v1"] * 2, "revert to 1")


@pytest.mark.parametrize(("how", "count"), [("scale", 0), ("up", 3)])
def test_a_rollback_leaves_a_count_of_0_only_if_scale_set_it(world, how, count):
    world.up("v2", count=3)
    world.run(20)
    world.scale(0) if how == "scale" else world.up("v2")
    world.run(5)
    world.record(app_rollouts.rolled_back(world.state, APP, 1))
    world.run(20)
    assert world.serving() == ["v1"] * count
