"""Keeping counts, on pretend clusters."""

import itertools

import pytest

from tests.controllers.apps.support import bring_up, fewest_and_most, history, ids, ready_nodes
from tests.support import SLEEP, eventually
from watchbill import NodeFailedError, TimedOutError, WatchbillError


def test_a_changed_template_is_replaced_a_few_at_a_time(dummy):
    old = bring_up(dummy, count=3)
    with dummy.watch_events(from_now=True) as stream:
        new = bring_up(dummy, count=3, env={"VERSION": "2"})
        events = itertools.takewhile(lambda event: event.kind != "booting_completed", stream)
        assert fewest_and_most(events, old) == (3, 4)
    assert len(ids(new) - ids(old)) == 3
    ready_nodes(dummy, 3, other_than=old)


def test_old_nodes_give_way_where_the_queue_has_no_room_for_both(dummy):
    old = bring_up(dummy, count=2, queue="roomy/two")
    bring_up(dummy, count=2, queue="roomy/two", env={"VERSION": "2"})
    ready_nodes(dummy, 2, other_than=old)


def test_old_workers_give_way_to_a_larger_supervisor(dummy):
    template = {"command": SLEEP, "queue": "roomy/nine"}
    old = bring_up(dummy, supervisor={**template, "cpu": 1}, **template, count=4, cpu=2)
    bring_up(dummy, supervisor={**template, "cpu": 4}, **template, count=4, cpu=1)
    ready_nodes(dummy, 5, other_than=old)


def test_releasing_a_node_that_has_a_successor_leaves_the_count(dummy):
    [old] = bring_up(dummy, count=1)
    dummy.apply_app(workers={"default": {"command": SLEEP, "count": 1, "queue": "slow/default"}})
    eventually(lambda: len(dummy.list_nodes()) == 2)
    dummy.release_worker(None, old.id)
    assert [node.queue for node in dummy.list_nodes()] == ["slow/default"]
    assert dummy.get_app().workers["default"].count == 1


def test_a_dry_run_shows_the_plan_and_changes_nothing(dummy):
    nodes, events = bring_up(dummy, count=3), history(dummy)
    workers = {
        "default": {"command": SLEEP, "count": 2, "cpu": 2},
        "gpu": {"command": SLEEP, "count": 1},
    }
    default, gpu = dummy.apply_app(workers=workers, dry_run=True).plans
    assert (default.replace_count, default.release_count, gpu.start_count) == (2, 1, 1)
    assert set(default.changed_fields) == {"cpu", "count"}
    assert (dummy.list_nodes(), history(dummy)) == (nodes, events)
    assert list(dummy.get_app().workers) == ["default"]


def test_scaling_down_drops_queued_nodes_before_running_ones(dummy):
    running = bring_up(dummy, count=2, queue="small/default")
    dummy.scale_app(None, 5)
    eventually(lambda: [node.state for node in dummy.list_nodes()].count("submitted") == 3)
    dummy.scale(None, 2, timeout=30)
    assert ready_nodes(dummy, 2) == running


def test_the_count_returns_after_each_of_three_walltimes_with_no_strike(dummy):
    bring_up(dummy, count=2, walltime=2)
    failures = eventually(lambda: len(got := history(dummy, kinds="node_failed")) >= 6 and got)
    assert {event.reason for event in failures} == {"walltime"}
    [status] = dummy.wait_app(timeout=30).statuses
    assert status.ready_count >= 2
    assert not status.message


def test_successors_are_queued_before_the_first_walltime(dummy):
    # A slow start makes their lead 4 s, which spans many of the steward's looks.
    bring_up(dummy, count=2, walltime=8, queue="unhurried/default")
    kinds = ["node_pending", "node_failed"]
    events = eventually(lambda: len(got := history(dummy, kinds=kinds)) >= 4 and got)
    assert [event.kind for event in events[:4]] == ["node_pending"] * 4


def test_releasing_lowers_the_count_and_requested_nodes_are_not_counted(dummy):
    first, second = bring_up(dummy, count=2)
    requested = dummy.request_worker()
    dummy.release_worker(None, first.id)
    eventually(lambda: dummy.get_app().workers["default"].count == 1)
    assert ids(ready_nodes(dummy, 2)) == {second.id, requested.id}
    dummy.scale(None, 0, timeout=30)
    assert ids(ready_nodes(dummy, 1)) == {requested.id}


def test_a_template_that_keeps_failing_is_given_up_until_it_is_asked_for_again(dummy):
    for attempt in (1, 2):
        with pytest.raises(NodeFailedError, match="fail_every"):
            bring_up(dummy, count=10, queue="broken/default")
        eventually(lambda: not dummy.list_nodes())
        assert len(dummy.list_nodes(include_ended=True)) <= attempt * 12
        assert len(history(dummy, kinds="template_failed")) == attempt


def test_workers_wait_for_their_supervisor_and_a_timeout_leaves_the_app_going(dummy):
    supervisor = {"command": SLEEP, "queue": "slow/default"}
    dummy.apply_app(supervisor=supervisor, workers={"default": {"command": SLEEP, "count": 2}})
    eventually(dummy.list_nodes)
    with pytest.raises(TimedOutError, match="supervisor: 0 of 1 ready"):
        dummy.wait_app(timeout=0.2)
    assert [node.role for node in dummy.list_nodes()] == ["supervisor"]
    dummy.down(dummy.app)
    assert [event.reason for event in history(dummy, kinds="up_failed")] == ["released"]


def test_a_template_that_is_removed_takes_its_nodes_along(dummy):
    template = {"command": SLEEP, "count": 1}
    dummy.apply_app(workers={"default": template, "gpu": template})
    dummy.wait_app(timeout=30)
    bring_up(dummy, count=1)
    assert [node.template for node in ready_nodes(dummy, 1)] == ["default"]


def test_an_app_larger_than_a_transaction_comes_up(dummy):
    assert len(bring_up(dummy, count=250)) == 250


def test_what_could_never_be_kept_is_refused_and_nothing_is_stored(dummy):
    with pytest.raises(WatchbillError, match="could never all run"):
        bring_up(dummy, count=3, queue="roomy/two")
    with pytest.raises(WatchbillError, match="no worker template"):
        dummy.scale(None, 1)
    assert history(dummy) == []
    bring_up(dummy, count=1, queue="roomy/two")
    with pytest.raises(WatchbillError, match="could never all run"):
        dummy.scale(None, 3)
    with pytest.raises(WatchbillError, match="did you mean 'default'"):
        dummy.scale(None, 1, template="defualt")
