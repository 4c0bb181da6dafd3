"""Random faults under traffic, and one test for each promise on the history that they leave."""

import json
import os
from collections import Counter
from typing import NamedTuple

import pytest

from tests.systems.faults.checks import apps, events, members, nodes, service, sets
from tests.systems.faults.growing_pool import GrowingPool
from tests.systems.faults.pool import Pool
from tests.systems.faults.rig import Rig
from tests.systems.faults.schedule import MENU, POOL_MENU, SLURM_MENU, schedule
from tests.systems.faults.schedulers import Local
from tests.systems.faults.slurm import Slurm
from tests.systems.faults.trial import LIMIT, Trial

pytestmark = pytest.mark.timeout(1800)


class Backend(NamedTuple):
    scheduler: type
    menu: list
    usual_faults: int
    warm: int = 2


class Run(NamedTuple):
    backend: str
    seed: int
    faults: int


_BACKENDS = {
    "local": Backend(Local, MENU, 100),
    "pool": Backend(Pool, POOL_MENU, 50),
    "slurm": Backend(Slurm, SLURM_MENU, 30),
    "growing": Backend(GrowingPool, SLURM_MENU, 0, warm=0),
}
_FAULTS_A_SEED = 100
"""A long run is many short ones, so that any of them is quick to replay."""
_KEPT = [
    Run("slurm", 102, 100),  # A killed controller lists jobs as running that it never launched,
    Run("slurm", 103, 100),  # and jobs that had ended.
    Run("slurm", 109, 100),  # A short loss of the shared folder failed an app for good.
    Run("pool", 116, 100),  # A killed runner rightly fails a version on trial.
    Run("pool", 127, 100),  # A client crashes between taking an app down and noting it.
    Run("local", 139, 100),  # A runner is killed just before an exec.
    Run("pool", 140, 100),  # An agent is killed during an exec.
    Run("pool", 145, 100),  # A runner is killed while a release is on its way.
]
"""The runs that have found a bug, in the product or in the suite."""


def _runs():
    if (first := os.environ.get("SEED") or "1") == "kept":
        yield from _KEPT
        return
    usual = [name for name, backend in _BACKENDS.items() if backend.usual_faults]
    for name in os.environ.get("ON", "").split() or usual:
        faults = int(os.environ.get("FAULTS") or _BACKENDS[name].usual_faults or _FAULTS_A_SEED)
        for seed, done in enumerate(range(0, faults, _FAULTS_A_SEED), int(first)):
            yield Run(name, seed, min(_FAULTS_A_SEED, faults - done))


def _as_param(run):
    name = f"{run.backend}{run.seed}"
    return pytest.param(run, id=name, marks=pytest.mark.xdist_group(name))


@pytest.fixture(scope="module", params=list(map(_as_param, _runs())))
def run(request):
    return request.param


@pytest.fixture(scope="module")
def history(run, network, tmp_path_factory):
    backend = _BACKENDS[run.backend]
    folder = tmp_path_factory.mktemp(f"{run.backend}{run.seed}-")
    with Rig(network, folder, backend.scheduler(), warm=backend.warm, limit=LIMIT) as rig:
        trial = Trial(rig.start(), run.seed)
        trial.inject(schedule(run.seed, backend.menu), run.faults)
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
    assert_holds(history, nodes.once, sets.attempts, apps.each_step_once)


def test_4_survival(history):
    assert_holds(history, nodes.survival, nodes.sweeps, apps.counts)


def test_5_no_leaks_no_bystanders(history):
    assert_holds(history, nodes.no_leaks, apps.down_leaves_nothing)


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
        "sets": len(history.results("free_set")),
        "restarted nodes": len(history.results("free_retried")),
        "steps of apps": len(history("step_finished")),
        "sweeps": len(history("sweep")),
        "execs": len(history("exec")),
        "registrations": len(history.results("mark_ready")),
        "registrations with pings": sum(call.pings for call in history.results("join")),
        "reads": len(history.results("get_supervisors", "get_nodes")),
        "lists": len(history("list")),
        "events": len(history("event")),
    }
    if _BACKENDS[run.backend].warm:
        traffic["starts in warm slots"] = nodes.warm_starts(history)
    print(json.dumps({**run._asdict(), "made": dict(sorted(faults.items())), "traffic": traffic}))
    assert faults.total() >= run.faults
    assert all(traffic.values())
