"""Properties of the pure reconciler."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.controllers.cluster.world import LIMIT, RULES, World
from watchbill_server.config import LimitSettings
from watchbill_server.controllers import garbage
from watchbill_server.drivers import NEVER_STARTED, JobState, Observation
from watchbill_server.model import node_state, requests
from watchbill_server.model.clusters import HostAffinity, can_lead
from watchbill_server.model.node_sets import ranks_per_job
from watchbill_server.model.nodes import write_node
from watchbill_server.records.records_pb2 import Cause, JobRecord, ReplicaRecord
from watchbill_server.store.state import has_ended, request_key_of
from watchbill_server.store.tables import Txn

SEEDED = settings(derandomize=True, database=None, deadline=None)
PICK = st.integers(0, 99)
QUEUES = "ab"
NAMES = st.sampled_from(QUEUES)


def pick(items, number):
    items = list(items)
    return items[number % len(items)]


def restartable(world):
    lone = (record for record in world.nodes() if not record.node.node_set)
    return [record for record in lone if record.node.state in (node_state.READY, node_state.FAILED)]


def assert_nobody_waits_in_vain(world, queue):
    """The first in a queue's line waits only for that queue's own total."""
    requests_of = world.state.requests.rows
    pending = world.state.waiting_nodes[queue, node_state.PENDING].values()
    line = [requests_of[request_key_of(row.value.node)] for row in pending]
    if first := min(line, key=lambda row: row.created, default=None):
        assert world.state.usage[queue].nodes + ranks_per_job(first.value) > LIMIT


class AnyOrderOfEvents(RuleBasedStateMachine):
    @initialize(warm=st.sampled_from([0, 2]))
    def begin(self, warm):
        self.world = World(warm=warm, queues=QUEUES)
        self.slow_poll = None
        self.world.settle()
        self.world.request(2, together=not warm, queue="a")
        self.world.reconcile()

    @rule(count=st.integers(1, 3), together=st.booleans(), app=NAMES, queue=NAMES)
    def request(self, count, together, app, queue):
        self.world.request(count, together, app, queue=queue)

    @precondition(lambda self: restartable(self.world))
    @rule(which=PICK)
    def reconstruct(self, which):
        self.world.reconstruct(pick(restartable(self.world), which))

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

    @precondition(lambda self: self.world.observed.submitting)
    @rule(
        which=PICK,
        outcome=st.sampled_from(["accepted", "unanswered", "doubled", "dropped", "refused"]),
    )
    def submit(self, which, outcome):
        self.world.submit(pick(sorted(self.world.observed.submitting), which), outcome)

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
            self.world.observed.poll, self.slow_poll = self.slow_poll, None
        else:
            self.slow_poll = self.world.begin_poll()

    @rule()
    def polls_fail(self):
        self.world.observed.poll_error = "timed out"

    @rule()
    def the_replica_crashes(self):
        self.world.take_over()
        self.slow_poll = None

    @invariant()
    def a_command_starts_at_most_once(self):
        assert max(self.world.runs.values(), default=0) <= 1

    @invariant()
    def the_limit_holds(self):
        for queue in (f"c/{name}" for name in QUEUES):
            jobs = [row.value for row in self.world.state.jobs.rows.values()]
            assert sum(job.amounts.nodes for job in jobs if job.queue == queue) <= LIMIT
            assert sum(one.node.queue == queue for one in self.world.running_nodes()) <= LIMIT

    @invariant()
    def nothing_healthy_is_ended(self):
        assert not self.world.healthy_cancelled
        assert not any(has_ended(record.node) for record in self.world.running_nodes())

    @invariant()
    def every_node_that_is_not_ready_says_why(self):
        for node in map(node_state.to_public, self.world.nodes()):
            assert node.state == node_state.READY or (node.reason and node.message)

    def teardown(self):
        world = self.world
        world.settle(step=RULES.settle_time)
        for queue in (f"c/{name}" for name in QUEUES):
            assert_nobody_waits_in_vain(world, queue)
        for key, row in world.state.requests.rows.items():
            if row.value.prototype.node_set:
                ranks = requests.nodes_of(world.state, key)
                whole = all(record.was_ready for record in ranks)
                assert (
                    whole or len({record.node.state == node_state.READY for record in ranks}) == 1
                )
        for record in world.live_nodes():
            world.release(record)
        stopping = ReplicaRecord(clusters={"c": "f"}, stopping=True)
        world.commit(Txn().put(world.state.replicas, "r", stopping))
        world.settle(step=RULES.settle_time)
        assert (world.scheduler, world.state.jobs.rows, world.live_nodes()) == ({}, {}, [])


TestAnyOrderOfEvents = pytest.mark.slow(AnyOrderOfEvents.TestCase)
TestAnyOrderOfEvents.settings = settings(SEEDED, max_examples=150, stateful_step_count=40)


def running_world(count):
    world = World(limit=count)
    world.request(count)
    world.settle()
    assert [record.node.state for record in world.nodes()] == [node_state.READY] * count
    return world


def test_a_settled_cluster_needs_nothing_done():
    decided = running_world(3).plan()
    assert (decided.changes, decided.submits, decided.cancels) == ([], [], [])


@SEEDED
@given(st.lists(st.tuples(st.sampled_from("abc"), NAMES, st.integers(1, 80)), max_size=4))
def test_queues_take_turns_and_each_keeps_its_order(asked):
    """However long the lines are, the first node of each is submitted after one pass."""
    world = World(limit=1000, queues="abc")
    for queue, app, count in asked:
        first = world.request(count, app=app, queue=f"c/{queue}")[0].node
        is_alone = all(
            one.node.id >= first.id for one in world.nodes() if one.node.queue == first.queue
        )
        world.reconcile()
        assert not is_alone or world.state.nodes[first.id].job in world.observed.submitting
    for queue in "abc":
        line = [one for one in world.nodes() if one.node.queue == f"c/{queue}"]
        line.sort(key=lambda one: (one.node.request_id, one.index))
        is_pending = [one.node.state == node_state.PENDING for one in line]
        assert is_pending == sorted(is_pending)


def test_failing_polls_write_queued_nodes_only_as_they_begin_and_end():
    world = World()
    world.request(2)
    for _ in range(4):
        world.reconcile()
        for tag in list(world.observed.submitting):
            world.submit(tag)
        world.poll()
    world.take_over()
    assert not world.plan().changes
    world.observed.poll_error = "timed out"
    world.reconcile()
    assert {one.concern.reason for one in world.nodes()} == {"scheduler_unreachable"}
    assert not world.plan().changes
    world.poll()
    world.reconcile()
    assert {one.concern.reason for one in world.nodes()} == {"waiting_for_scheduler"}


def test_a_scheduler_that_does_not_answer_ends_nothing():
    world = running_world(2)
    world.observed.poll_error = "timed out"
    for _ in range(3):
        world.now += 10 * RULES.lost_after
        world.reconcile()
    assert [record.node.state for record in world.nodes()] == [node_state.READY] * 2


def test_a_submit_that_came_to_nothing_is_tried_three_times_in_all():
    world = World()
    world.request()
    submits = 0
    for _ in range(20):
        for tag in list(world.observed.submitting):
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
        while not world.observed.submitting:
            world.poll()
            world.reconcile()
        world.submit(*world.observed.submitting)
        drop(*world.queued())
    world.settle()
    assert [record.node.state for record in world.nodes()] == [node_state.READY]
    drop(*world.runners)
    world.settle()
    assert [record.node.state for record in world.nodes()] == [node_state.FAILED]
    assert list(world.runs.values()) == [1]


def test_a_node_names_its_job_even_if_that_had_ended_when_it_was_found():
    world = World()
    world.request()
    world.reconcile()
    world.submit(*world.observed.submitting)
    [(job_id, seen)] = world.scheduler.items()
    world.scheduler[job_id] = Observation(seen.handle, JobState.ENDED, reason="cancelled")
    world.poll()
    world.settle()
    [record] = world.nodes()
    assert (record.node.state, record.node.job_id) == (node_state.FAILED, job_id)


def test_a_job_whose_runner_is_in_touch_has_started_whatever_the_scheduler_says():
    world = World()
    world.request()
    world.settle()
    [(job_id, seen)] = world.scheduler.items()
    world.scheduler[job_id] = Observation(seen.handle, JobState.ENDED, reason=NEVER_STARTED)
    world.settle()
    assert [record.node.state for record in world.nodes()] == [node_state.READY]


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
    assert [record.node.state for record in world.nodes()] == [node_state.READY]


def test_a_set_whose_recording_is_cut_short_holds_nothing_and_is_recorded_again():
    world = World(limit=300)
    world.request(300, together=True)
    world.reconcile(most_changes=150)
    assert not world.state.jobs.rows
    world.take_over()
    world.settle()
    assert [record.node.state for record in world.nodes()] == [node_state.READY] * 300
    assert len(world.scheduler) == 1


@pytest.mark.parametrize(
    ("place", "in_touch", "cancelling", "may_drive"),
    [
        (HostAffinity("renamed", "boot-1"), True, False, True),
        (HostAffinity("laptop", "boot-2"), False, False, True),
        (HostAffinity("laptop", "container"), True, False, False),
        (HostAffinity("other", "boot-3"), False, False, False),
        (HostAffinity("other", "boot-3"), False, True, True),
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
    world.commit(Txn().put(state.jobs, tag, job))
    if not in_touch:
        world.silence(job.job_id)
    assert can_lead(state, "c", state.clusters["c"], place) == may_drive


def test_a_dead_hosts_warm_slots_do_not_keep_its_cluster_there():
    world = World(warm=1)
    world.settle()
    [(tag, row)] = world.state.jobs.rows.items()
    job = JobRecord(host="laptop", process_space="boot-1")
    job.MergeFrom(row.value)
    world.commit(Txn().put(world.state.jobs, tag, job))
    world.silence(job.job_id)
    assert can_lead(world.state, "c", world.state.clusters["c"], HostAffinity("other", "boot-2"))


def test_the_ended_ranks_of_a_live_set_are_not_forgotten():
    world = World()
    world.request(2, together=True)
    world.settle()
    leader = world.nodes()[0]
    world.commit(write_node(world.state, node_state.end(leader, Cause(reason="exited"), 0, 0)))
    assert (
        list(garbage.collect(world.state, LimitSettings(ended_nodes=1, keep_ended=1), world.now))
        == []
    )
