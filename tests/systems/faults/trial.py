"""One run: traffic and faults on a rig, then calm, and all that it leaves in the history."""

import contextlib
import math
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.systems.faults import commands
from tests.systems.faults.faults import Injector
from tests.systems.faults.growing_pool import HOSTS_APP
from tests.systems.faults.history import History, Recorder
from tests.systems.faults.network import CLIENTS, REPLICAS
from tests.systems.faults.observer import SECRET, Observer
from tests.systems.faults.rig import PATIENCE, repeating
from tests.systems.faults.scenes import until
from tests.systems.faults.set_traffic import SETS_APP
from tests.systems.faults.traffic import MEMBERS_APP, NODES_APP

ANCHORS = {"anchor:1": False, "anchor:2": True}
"""Supervisors that are there throughout, and whether pings are their heartbeats. No fault touches
their process or their own network."""
LAST_MEMBER = "last:1"
FROZEN_SECONDS = 15
"""A member's TTL, and 5 s for the write and the read that show its removal on a busy machine."""
LIMIT = 7
"""The queue's total, which is less than the traffic asks for."""
_RESIDENTS = ("healthy-resident-0", "healthy-resident-1")
_BURST = 10


class Trial:
    def __init__(self, rig, seed):
        self.history = History(rig.folder)
        self._rig = rig
        self._recorder = Recorder(rig.folder, "trial")
        self._note = self._recorder.note
        self._client = rig.client(outage_timeout=math.inf)
        rig.enter_context(repeating(Observer(rig, self._recorder).look, 0.1))
        for address, pings in ANCHORS.items():
            anchor = self._client.register(MEMBERS_APP, address, state="ready", pings=pings)
            rig.enter_context(anchor)
        until(lambda: (queue := self._client.get_queue()).warm_slots == queue.warm)
        self._residents = [
            self._client.request_worker(NODES_APP, **commands.request(rig.folder, request_id))
            for request_id in _RESIDENTS
        ]
        for name in CLIENTS:
            program = [sys.executable, "-m", "tests.systems.faults.traffic"]
            rig.add(name, [*program, name, rig.folder, seed], rig.env_for(rig.token))

    def inject(self, faults, count):
        """Between bursts the traffic must get somewhere, so a slow machine tests no less."""
        spared = {node.job_id for node in self._residents}
        spared |= {mark.slurm_job for mark in self._marks_of_residents()}
        injector = Injector(self._rig, self._recorder, spared)
        started = []
        with ThreadPoolExecutor(64) as pool, contextlib.ExitStack() as stack:
            stack.callback(injector.calm.set)
            for number, fault in enumerate(faults):
                if injector.count >= count or (number % _BURST == 0 and not self._progress()):
                    break
                time.sleep(fault.pause)
                started.append(pool.submit(injector.inject, fault))
        for future in started:
            future.result()

    def finish(self):
        """With every fault undone, all that was begun must end, and leave nothing."""
        rig, history = self._rig, self.history
        self.end_the_traffic()
        rig.enter_context(self._client.register(MEMBERS_APP, LAST_MEMBER, state="ready"))
        self._expect("every watcher to catch up", self._watchers_are_current)
        for request_id in _RESIDENTS:
            self._note("release", call=request_id, request_id=request_id)
            self._client.release_worker(NODES_APP, request_id=request_id)
        self._expect(
            "every job to end",
            lambda: (
                self._only_slots_remain()
                and len(history("ended")) == len(commands.marks(rig.folder))
            ),
        )
        nodes = self._client.list_nodes(NODES_APP, include_ended=True)
        events = list(self._client.watch_events(NODES_APP, follow=False))
        self._expect(
            "every reader of events to catch up",
            lambda: self._from_all(
                note for note in history("event") if note.event.cursor == events[-1].cursor
            ),
        )
        ranks = self._client.list_nodes(SETS_APP, include_ended=True)
        hosts = self._client.list_nodes(HOSTS_APP, include_ended=True)
        self._note("final", nodes=nodes, events=events, ranks=ranks, hosts=hosts)
        self.freeze_the_members()
        for name in CLIENTS:
            rig.daemons[name].kill()
        self._note_logs()
        return history.read()

    def end_the_traffic(self):
        (self._rig.folder / "over").touch()
        self._expect("every call to be answered", lambda: self._from_all(self.history("done")))

    def freeze_the_members(self):
        """Those that live are listed and no others, until their processes freeze."""

        def listed():
            addresses = self._client.get_supervisors(MEMBERS_APP).addresses
            return set(addresses) - {*ANCHORS, LAST_MEMBER}

        def is_right():
            steady = {(e.who, e.pings): e.address for e in self.history("steady")}
            return len(steady) == 2 * len(CLIENTS) and listed() == set(steady.values())

        self._expect("just the live members to be listed", is_right)
        for name in CLIENTS:
            self._rig.daemons[name].freeze()
        self._expect("frozen members to leave", lambda: not listed(), FROZEN_SECONDS)

    def _marks_of_residents(self):
        def marks():
            return [one for one in commands.marks(self._rig.folder) if one.request_id in _RESIDENTS]

        until(lambda: len(marks()) >= len(_RESIDENTS))
        return marks()

    def _only_slots_remain(self):
        jobs = self._client.list_jobs()
        slots = {job.job_id for job in jobs if job.warm}
        return len(slots) == len(jobs) and self._rig.scheduler.jobs().keys() == slots

    def _progress(self):
        before = len(self.history.read()("finished"))
        return self._expect("a request to finish", lambda: len(self.history("finished")) > before)

    def _watchers_are_current(self):
        lists = [event for event in self.history("list") if not event.result.stale]
        failing_over = {e.who: e.watch for e in self.history("watch") if e.fails_over}.values()
        return self._from_all(
            e for e in lists if e.watch in failing_over and LAST_MEMBER in e.result.addresses
        )

    @staticmethod
    def _from_all(events):
        return {event.who for event in events} == set(CLIENTS)

    def _expect(self, what, condition, seconds=PATIENCE):
        deadline = time.monotonic() + seconds
        while self.history.read() and not condition():
            if time.monotonic() > deadline:
                self._note("waited_in_vain", what=what)
                return False
            time.sleep(0.1)
        return True

    def _note_logs(self):
        for host, log in self._rig.logs().items():
            if SECRET.search(log):
                self._note("secret", where=f"the log of {host}")
            if "Traceback" in log:
                self._note("traceback", host=host, text=log[log.index("Traceback") :][:3000])
        for replica in REPLICAS:
            for status, said in self._rig.daemons[replica].exits:
                self._note("exit", host=replica, status=status, had_served="Serving on" in said)
