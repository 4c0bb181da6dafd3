"""Statuses and timers that one host with no registry cannot bring about."""

import pytest

from tests.drivers.batch import TAG
from tests.drivers.kubernetes.samples import pod
from watchbill_server.drivers import NEVER_STARTED, JobState
from watchbill_server.drivers.kubernetes import pods
from watchbill_server.drivers.kubernetes.decisions import decide
from watchbill_server.drivers.kubernetes.options import Options
from watchbill_server.util.timers import ConditionTimers

RUNNING = {"running": {}}
NO_ROOM = {"host": "", "conditions": [{"type": "PodScheduled", "reason": "Unschedulable"}]}


def after(seconds, *manifests):
    jobs, timers = {}, ConditionTimers()
    for one in map(pods.read, manifests):
        jobs.setdefault(one.tag, []).append(one)
    for now in (0, seconds):
        timers.start_pass(now, 0)
        decisions = decide(jobs, {}, Options(), timers)
    return decisions


@pytest.mark.parametrize(
    ("cause", "reason"),
    [
        ("PreemptionByScheduler", "preempted"),
        ("TerminationByKubelet", "evicted"),
        ("DeletionByTaintManager", "host_failed"),
        ("SomethingNew", "evicted"),
    ],
)
def test_a_disruption_gives_the_reason_and_the_job_lasts_until_its_pod_stops(cause, reason):
    conditions = [{"type": "DisruptionTarget", "status": "True", "reason": cause}]
    going = pod(state=RUNNING, conditions=conditions)
    assert after(0, going)[TAG].outcome is None
    going["metadata"]["deletionTimestamp"] = "now"
    decision = after(9999, going)[TAG]
    assert (decision.state, decision.outcome.reason) == (JobState.RUNNING, reason)


@pytest.mark.parametrize(
    ("waiting", "timeout", "reason"),
    [("ImagePullBackOff", 60, "image_missing"), ("ContainerCreating", 900, "pod_stuck")],
)
def test_a_pod_that_does_not_start_is_given_time(waiting, timeout, reason):
    stuck = pod(state={"waiting": {"reason": waiting, "message": "why"}})
    early, late = after(timeout, stuck)[TAG], after(timeout + 1, stuck)[TAG]
    assert (early.outcome, early.message) == (None, f"{waiting}: why")
    assert late.outcome.reason == reason and late.delete and late.is_timeout


@pytest.mark.parametrize("size", [1, 3])
def test_what_a_dead_replica_half_made_is_never_started(size):
    early, late = (after(seconds, pod(0, size, gated=True))[TAG] for seconds in (1, 31))
    assert not early.ungate and not early.delete
    assert late.outcome.reason == NEVER_STARTED and late.delete


def rejected(rank=0, size=1, reason="OutOfcpu", **fields):
    words = {"phase": "Failed", "reason": reason, "message": "Pod was rejected: why"}
    return pod(rank, size, **{"containerStatuses": [], **words, **fields})


@pytest.mark.parametrize("reason", ["OutOfcpu", "OutOfpods", "UnexpectedAdmissionError", "Evicted"])
def test_a_pod_that_its_kubelet_rejects_says_why_and_is_replaced_after_a_pause(reason):
    early, late = (after(seconds, rejected(reason=reason))[TAG] for seconds in (15, 16))
    assert (early.state, early.delete) == (JobState.QUEUED, [])
    assert f"{reason}: Pod was rejected: why (on node1). It is submitted again" in early.message
    assert (late.state, late.outcome.reason) == (JobState.ENDED, NEVER_STARTED) and late.delete


def test_a_rejected_pod_that_is_cancelled_ends_at_once():
    cancelled = rejected()
    cancelled["metadata"]["deletionTimestamp"] = "now"
    assert after(0, cancelled)[TAG].state is JobState.ENDED


def test_a_pod_that_had_run_when_it_was_rejected_is_not_run_again():
    had_run = pod(state={"terminated": {"exitCode": 137, "startedAt": "then"}})["status"]
    assert after(0, rejected(**had_run))[TAG].outcome.reason == "evicted"


def test_no_rank_runs_until_all_are_admitted_and_a_rejection_frees_the_others_hosts():
    admitted = pod(0, 2, state=RUNNING)
    assert not after(0, admitted, pod(1, 2, containerStatuses=[]))[TAG].gather
    assert len(after(0, admitted, pod(1, 2))[TAG].gather) == 2
    assert [one.name for one in after(0, admitted, rejected(1, 2))[TAG].delete] == [f"{TAG}-0"]


def test_sets_are_placed_one_at_a_time_but_one_with_no_room_is_passed():
    waiting = [pod(rank, 2, tag=tag, gated=True) for tag in "bc" for rank in (0, 1)]
    behind_none = after(0, pod(0, 2, **NO_ROOM), pod(1, 2, **NO_ROOM), *waiting)
    behind_half = after(0, pod(0, 2), pod(1, 2, **NO_ROOM), *waiting)
    assert [tag for tag, one in behind_none.items() if one.ungate] == ["b"]
    assert not any(one.ungate or one.gather for one in behind_half.values())


def test_two_sets_that_each_hold_half_both_give_it_back():
    halves = [one for t in "ab" for one in (pod(0, 2, tag=t), pod(1, 2, tag=t, **NO_ROOM))]
    assert [one.outcome.reason for one in after(121, *halves).values()] == [NEVER_STARTED] * 2


def test_a_rank_that_has_finished_ends_no_other_even_once_its_pod_is_collected():
    done = pod(0, 2, gathered=True, state={"terminated": {"exitCode": 0}}, phase="Succeeded")
    working = pod(1, 2, gathered=True, state=RUNNING)
    for decision in (after(9999, done, working)[TAG], after(9999, working)[TAG]):
        assert (decision.state, decision.outcome) == (JobState.RUNNING, None)
