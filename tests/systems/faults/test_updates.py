"""Updates and reverts, while replicas and etcd fail."""

import contextlib
import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import is_running
from tests.systems.faults import commands
from tests.systems.faults.faults import Injector
from tests.systems.faults.history import Recorder
from tests.systems.faults.network import CLIENTS
from tests.systems.faults.rig import PATIENCE, repeating
from tests.systems.faults.scenes import APP, others, starts, until
from tests.systems.faults.schedule import schedule
from watchbill import App, NodeFailedError, Template

COUNT = 2
_FAULTS = 25


class Operator:
    """Rolls out good and bad versions, and checks the outcome against the process table."""

    def __init__(self, rig, client):
        self._rig, self._client = rig, client
        self._causes, self._good, self._bad_ones = [], None, 0
        self.update()
        rig.enter_context(repeating(self._has_its_count, 0.1))

    def update(self):
        name = f"healthy-{len(self._causes) + 1}"
        self._good = name, len(self._causes) + 1
        self._causes.append("up")
        self._up(name, min_healthy=0)
        self._until_only_the_good_one_runs()
        assert len(starts(self._rig, name)) == COUNT

    def update_badly(self):
        name, number = self._good
        before = self._running()
        self._causes += ["up", f"revert to {number}"]
        self._good, self._bad_ones = (name, len(self._causes)), self._bad_ones + 1
        with pytest.raises(NodeFailedError, match=f"returns to version {number}"):
            self._up(f"doomed-{self._bad_ones}", min_healthy="1h")
        self._until_only_the_good_one_runs()
        assert self._running() == before

    def assert_each_step_was_made_once(self):
        history = self._client.get_app_history(APP)
        assert [(one.number, one.cause) for one in history] == [*enumerate(self._causes, 1)][-10:]
        kinds = [event.kind for event in self._client.watch_events(APP, follow=False)]
        assert kinds.count("up_started") == self._causes.count("up")
        assert kinds.count("app_reverted") == kinds.count("up_failed") == self._bad_ones
        self._until_only_the_good_one_runs()

    def _up(self, name, **update):
        command = commands.request(self._rig.folder, name)["command"]
        worker = Template(command=command, ready="started", count=COUNT, update=update)
        self._client.up(App(name=APP, workers={"default": worker}), timeout=PATIENCE)

    def _running(self):
        return [mark for mark in commands.marks(self._rig.folder) if is_running(mark.pid)]

    def _has_its_count(self):
        running = self._running()
        assert sum(commands.kind_of(one.request_id) == "healthy" for one in running) >= COUNT

    def _until_only_the_good_one_runs(self):
        version = self._client.get_app(APP).version.number
        self._client.wait_app(APP, version=version, timeout=PATIENCE)
        until(lambda: [mark.request_id for mark in self._running()] == [self._good[0]] * COUNT)
        until(lambda: len(self._rig.scheduler.jobs()) == COUNT)


def test_an_update_and_its_revert_are_made_once_whatever_befalls_their_writes(rig):
    operator = Operator(rig, rig.client())
    for action in ("lose_answer", "land_late", "crash_after"):
        for step in ("update", "revert"):
            rig.traps.set(step, action)
        operator.update_badly()
        assert rig.traps.caught("update") and rig.traps.caught("revert")
    operator.assert_each_step_was_made_once()


def test_a_deposed_leader_does_not_revert_a_later_version(rig):
    deposed = rig.driver()
    operator = Operator(rig, rig.client(*others(deposed)))
    rig.traps.set("revert", "freeze_before")
    operator.update_badly()
    operator.update()
    frozen = rig.daemons[rig.traps.caught("revert")]
    frozen.thaw()
    until(lambda: "In touch with etcd again" in frozen.said())
    operator.assert_each_step_was_made_once()


def test_updates_and_reverts_under_random_faults(rig):
    operator = Operator(rig, rig.client())
    injector = Injector(rig, Recorder(rig.folder, "trial"), ())
    # A killed runner would rightly fail a good version, and this test has no client processes.
    faults = (
        fault
        for fault in schedule(int(os.environ.get("SEED", 1)))
        if fault.kind != "kill_runner" and fault.targets not in {(one,) for one in CLIENTS}
    )

    def operate():
        while not injector.calm.is_set():
            operator.update_badly()
            operator.update()

    with ThreadPoolExecutor(64) as pool, contextlib.ExitStack() as stack:
        stack.callback(injector.calm.set)
        started = [pool.submit(operate)]
        for fault in itertools.takewhile(lambda _: injector.count < _FAULTS, faults):
            time.sleep(fault.pause)
            started.append(pool.submit(injector.inject, fault))
    for future in started:
        future.result()
    operator.assert_each_step_was_made_once()
