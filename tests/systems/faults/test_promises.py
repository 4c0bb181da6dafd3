"""Random faults under traffic, and one test for each promise on the history that they leave."""

import os
from collections import Counter

import pytest

from tests.systems.faults.checks import events, members, nodes, service, sets
from tests.systems.faults.pool import Pool
from tests.systems.faults.rig import Rig
from tests.systems.faults.schedule import POOL_MENU, schedule
from tests.systems.faults.trial import Trial

pytestmark = pytest.mark.timeout(1800)

_FAULTS_A_SEED = 100
"""A long run is many short ones, so that any of them is quick to replay."""


def _runs():
    faults, first = int(os.environ.get("FAULTS", 100)), int(os.environ.get("SEED", 1))
    for seed, done in enumerate(range(0, faults, _FAULTS_A_SEED), first):
        count = min(_FAULTS_A_SEED, faults - done)
        for name, run in ("seed", (seed, count, False)), ("pool", (seed, count // 2, True)):
            group = f"{name}{seed}"
            yield pytest.param(run, id=group, marks=pytest.mark.xdist_group(group))


@pytest.fixture(scope="module", params=list(_runs()))
def run(request):
    return request.param


@pytest.fixture(scope="module")
def history(run, network, scheduler, tmp_path_factory):
    seed, count, is_pool = run
    folder = tmp_path_factory.mktemp(f"{'pool' if is_pool else 'seed'}{seed}-")
    with Rig(network, folder, Pool() if is_pool else scheduler, warm=2) as rig:
        trial = Trial(rig.start(), seed)
        trial.inject(schedule(seed, POOL_MENU) if is_pool else schedule(seed), count)
        return trial.finish()


def assert_holds(history, *checks):
    violations = [violation for check in checks for violation in check(history)]
    if violations:
        pytest.fail("\n".join([f"{len(violations)} violations:", *violations[:5]]), pytrace=False)


def test_1_watches(history):
    assert_holds(history, members.watches, nodes.node_watches)


def test_2_reads(history):
    assert_holds(history, members.member_reads, nodes.node_reads)


def test_3_once(history):
    assert_holds(history, nodes.once, sets.attempts)


def test_4_survival(history):
    assert_holds(history, nodes.survival)


def test_5_no_leaks_no_bystanders(history):
    assert_holds(history, nodes.no_leaks)


def test_6_limits(history):
    assert_holds(history, nodes.limits)


def test_7_all_or_nothing(history):
    assert_holds(history, sets.all_or_nothing)


def test_8_events(history):
    assert_holds(history, events.events)


def test_9_reasons(history):
    assert_holds(history, nodes.reasons)


def test_10_access(history):
    assert_holds(history, service.access)


def test_faults_bring_no_crash_and_no_misleading_error(history):
    assert_holds(history, service.composure)


def test_the_run_had_its_faults_and_its_traffic(history, run):
    faults = Counter(event.fault for event in history("fault"))
    traffic = {
        "requests": len(history("finished")),
        "starts": len(history("started")),
        "sets": len(history("set_finished")),
        "execs": len(history("exec")),
        "registrations": len(history.results("mark_ready")),
        "reads": len(history.results("get_supervisors", "get_nodes")),
        "lists": len(history("list")),
        "events": len(history("event")),
        "starts in warm slots": nodes.warm_starts(history),
    }
    print(f"{faults.total()} faults: {dict(sorted(faults.items()))}\n{traffic}")
    assert faults.total() >= run[1]
    assert all(traffic.values())
