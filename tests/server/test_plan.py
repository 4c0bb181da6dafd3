"""Properties of the pure reconciler, and of the table of legal moves."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.server.pretend_world import LIMIT, RULES, World
from watchbill.v1.node_pb2 import Node, NodeState
from watchbill_server.allocation import lifecycle, requests, upkeep
from watchbill_server.allocation.clusters import Place, can_drive
from watchbill_server.allocation.nodes import write_node
from watchbill_server.drivers import NEVER_STARTED, JobState, Observation
from watchbill_server.records.records_pb2 import Cause, JobRecord, NodeRecord, ReplicaRecord
from watchbill_server.store.state import has_ended
from watchbill_server.store.tables import Change
from watchbill_server.tasks import Stopwatch

SEEDED = settings(derandomize=True, database=None, deadline=None)
PICK = st.integers(0, 99)
STATES = st.sampled_from(sorted(lifecycle.MOVES))


def pick(items, number):
    items = list(items)
    return items[number % len(items)]


class AnyOrderOfEvents(RuleBasedStateMachine):
    @initialize(warm=st.sampled_from([0, 2]))
    def begin(self, warm):
        self.world = World(warm=warm)
        self.slow_poll = None
        self.world.settle()
        self.world.request(2, together=not warm)
        self.world.reconcile()

    @rule(count=st.integers(1, 3), together=st.booleans())
    def request(self, count, together):
        self.world.request(count, together)

    @rule(changes=st.integers(1, 2))
    def reconcile_in_part(self, changes):
        self.world.reconcile(changes)

    @precondition(lambda self: self.world.live_nodes())
    @rule(which=PICK)
    def release(self, which):
        self.world.release(pick(self.world.live_nodes(), which))

    @rule(seconds=st.sampled_from([0, 1, 61, 400]), polled=st.booleans())
    def reconcile(self, seconds, polled):
        self.world.now += seconds
        if polled:
            self.world.poll()
            self.slow_poll = None
        self.world.reconcile()

    @precondition(lambda self: self.world.evidence.submitting)
    @rule(
        which=PICK,
        outcome=st.sampled_from(["accepted", "unanswered", "doubled", "dropped", "refused"]),
    )
    def submit(self, which, outcome):
        self.world.submit(pick(sorted(self.world.evidence.submitting), which), outcome)

    @precondition(lambda self: self.world.queued())
    @rule(which=PICK)
    def start_job(self, which):
        self.world.start_job(pick(self.world.queued(), which))

    @precondition(lambda self: self.world.runners)
    @rule(which=PICK)
    def job_dies(self, which):
        self.world.end_job(pick(self.world.runners, which))

    @rule()
    def a_poll_begins_or_its_old_answer_arrives(self):
        if self.slow_poll:
            self.world.evidence.poll, self.slow_poll = self.slow_poll, None
        else:
            self.slow_poll = self.world.begin_poll()

    @rule()
    def a_poll_fails(self):
        self.world.evidence.poll, self.world.evidence.poll_error = None, "timed out"

    @rule()
    def the_replica_crashes(self):
        self.world.take_over()
        self.slow_poll = None

    @invariant()
    def a_command_starts_at_most_once(self):
        assert max(self.world.runs.values(), default=0) <= 1

    @invariant()
    def the_limit_holds(self):
        assert sum(row.value.amounts.nodes for row in self.world.state.jobs.rows.values()) <= LIMIT
        assert len(self.world.running_nodes()) <= LIMIT

    @invariant()
    def nothing_healthy_is_ended(self):
        assert not self.world.healthy_cancelled
        assert not any(has_ended(record.node) for record in self.world.running_nodes())

    @invariant()
    def every_node_that_is_not_ready_says_why(self):
        for node in map(lifecycle.shown, self.world.nodes()):
            assert node.state == lifecycle.READY or (node.reason and node.message)

    def teardown(self):
        world = self.world
        world.settle(step=RULES.settle_time)
        for key, row in world.state.requests.rows.items():
            if row.value.prototype.node_set:
                ranks = requests.nodes_of(world.state, key)
                whole = all(record.was_ready for record in ranks)
                assert whole or len({record.node.state == lifecycle.READY for record in ranks}) == 1
        for record in world.live_nodes():
            world.release(record)
        stopping = ReplicaRecord(clusters={"c": "f"}, stopping=True)
        world.commit(Change().put(world.state.replicas, "r", stopping))
        world.settle(step=RULES.settle_time)
        assert (world.scheduler, world.state.jobs.rows, world.live_nodes()) == ({}, {}, [])


TestAnyOrderOfEvents = AnyOrderOfEvents.TestCase
TestAnyOrderOfEvents.settings = settings(SEEDED, max_examples=150, stateful_step_count=40)


def running_world(count):
    world = World(limit=count)
    world.request(count)
    world.settle()
    assert [record.node.state for record in world.nodes()] == [lifecycle.READY] * count
    return world


def test_a_settled_cluster_needs_nothing_done():
    decided = running_world(3).plan()
    assert (decided.changes, decided.submits, decided.cancels) == ([], [], [])


@pytest.mark.parametrize(("count", "silent", "lost"), [(5, 2, 2), (5, 3, 0), (2, 2, 2), (7, 3, 3)])
def test_silent_runners_are_lost_unless_most_are_silent_together(count, silent, lost):
    world = running_world(count)
    for job_id in list(world.runners)[:silent]:
        world.silence(job_id)
    world.settle(step=RULES.lost_after)
    assert sum(record.node.reason == "lost" for record in world.nodes()) == lost


def test_a_scheduler_that_does_not_answer_ends_nothing():
    world = running_world(2)
    world.evidence.poll, world.evidence.poll_error = None, "timed out"
    for _ in range(3):
        world.now += 10 * RULES.lost_after
        world.reconcile()
    assert [record.node.state for record in world.nodes()] == [lifecycle.READY] * 2


def test_a_submit_that_came_to_nothing_is_tried_three_times_in_all():
    world = World()
    world.request()
    submits = 0
    for _ in range(20):
        for tag in list(world.evidence.submitting):
            world.submit(tag, "dropped")
            submits += 1
        world.poll()
        world.reconcile()
        world.now += RULES.settle_time + 1
    [record] = world.nodes()
    assert (submits, record.node.reason) == (3, "submit_refused")


def test_a_job_that_the_scheduler_drops_is_replaced_only_if_no_runner_has_called():
    def drop(job_id):
        handle = world.scheduler[job_id].handle
        world.end_job(job_id)
        world.scheduler[job_id] = Observation(handle, JobState.ENDED, reason=NEVER_STARTED)

    world = World()
    world.request()
    for _ in range(5):
        while not world.evidence.submitting:
            world.poll()
            world.reconcile()
        world.submit(*world.evidence.submitting)
        drop(*world.queued())
    world.settle()
    assert [record.node.state for record in world.nodes()] == [lifecycle.READY]
    drop(*world.runners)
    world.settle()
    assert [record.node.state for record in world.nodes()] == [lifecycle.FAILED]
    assert list(world.runs.values()) == [1]


def test_a_job_whose_runner_is_in_touch_has_started_whatever_the_scheduler_says():
    world = World()
    world.request()
    world.settle()
    [(job_id, seen)] = world.scheduler.items()
    world.scheduler[job_id] = Observation(seen.handle, JobState.ENDED, reason=NEVER_STARTED)
    world.settle()
    assert [record.node.state for record in world.nodes()] == [lifecycle.READY]


def test_a_takeover_before_the_submit_uses_up_no_try():
    world = World()
    world.request()
    for _ in range(10):
        world.take_over()
        for _ in range(2):
            world.poll()
            world.reconcile()
            world.now += RULES.settle_time + 1
    world.take_over()
    for _ in range(3):
        world.settle(step=RULES.settle_time)
    assert [record.node.state for record in world.nodes()] == [lifecycle.READY]


def test_a_set_whose_recording_is_cut_short_holds_nothing_and_is_recorded_again():
    world = World(limit=300)
    world.request(300, together=True)
    world.reconcile(most_changes=150)
    assert not world.state.jobs.rows
    world.take_over()
    world.settle()
    assert [record.node.state for record in world.nodes()] == [lifecycle.READY] * 300
    assert len(world.scheduler) == 1


@pytest.mark.parametrize(
    ("place", "in_touch", "cancelling", "may_drive"),
    [
        (Place("renamed", "boot-1"), True, False, True),
        (Place("laptop", "boot-2"), False, False, True),
        (Place("laptop", "container"), True, False, False),
        (Place("other", "boot-3"), False, False, False),
        (Place("other", "boot-3"), False, True, True),
    ],
)
def test_local_jobs_are_judged_only_from_where_they_can_be_seen(
    place, in_touch, cancelling, may_drive
):
    world = running_world(1)
    state = world.state
    [(tag, row)] = state.jobs.rows.items()
    job = JobRecord(host="laptop", process_space="boot-1", cancelling=cancelling)
    job.MergeFrom(row.value)
    world.commit(Change().put(state.jobs, tag, job))
    if not in_touch:
        world.silence(job.job_id)
    assert can_drive(state, "c", state.clusters["c"], place) == may_drive


def test_the_ended_ranks_of_a_live_set_are_not_forgotten():
    world = World()
    world.request(2, together=True)
    world.settle()
    leader = world.nodes()[0]
    world.commit(write_node(world.state, lifecycle.end(leader, Cause(reason="exited"), 0, 0)))
    assert list(upkeep.forget(world.state, keep_count=1, keep_seconds=1, now=world.now)) == []


def test_timers_do_not_count_a_lapse():
    stopwatch = Stopwatch()
    elapsed = []
    for now, healthy_since in ((10, 0), (15, 0), (500, 499), (502, 499)):
        stopwatch.start_pass(now, healthy_since)
        elapsed.append(stopwatch.elapsed("silent"))
    assert elapsed == [0, 5, 0, 2]


def test_the_table_covers_every_state_and_each_can_end():
    assert set(lifecycle.MOVES) == set(NodeState.values()) - {0}
    for state, moves in lifecycle.MOVES.items():
        assert (not moves) == has_ended(Node(state=state))
        assert not moves or lifecycle.FAILED in moves


@SEEDED
@given(STATES, st.lists(STATES, max_size=12))
def test_only_listed_moves_happen_and_none_runs_an_incarnation_twice(first, wanted):
    record, started = NodeRecord(node=Node(state=first)), int(first == lifecycle.STARTING)
    for state in wanted:
        if state in lifecycle.MOVES[record.node.state]:
            record = lifecycle.move(record, state, Cause(), 1)
            started += state == lifecycle.STARTING
        else:
            with pytest.raises(lifecycle.IllegalMoveError):
                lifecycle.move(record, state, Cause(), 1)
    assert started <= 1


@SEEDED
@given(STATES, st.sampled_from(["released", "timeout", "lost"]))
def test_stopping_is_always_allowed_and_the_first_cause_stands(state, reason):
    once = lifecycle.stop(NodeRecord(node=Node(state=state)), Cause(reason=reason), 1)
    assert once.node.state == lifecycle.STOPPING or has_ended(once.node)
    assert lifecycle.stop(once, Cause(reason="other"), 2) == once
