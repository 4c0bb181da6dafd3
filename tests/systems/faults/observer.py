"""Records the evidence that does not come from watchbill: marks, processes and the job list."""

import re
import time

from tests.support import is_running
from tests.systems.faults import commands
from tests.systems.faults.schedulers import command_lines

SECRET = re.compile(r"\bwb(job_\S+|node_\S+)?_[0-9a-f]{48}")


class Observer:
    def __init__(self, rig, recorder):
        self._rig, self._note = rig, recorder.note
        self._bystander_runs = rig.scheduler.start_bystander(rig.folder)
        self._mark_count = 0
        self._jobs = set()
        self._last_seen = {}
        self._held = set()

    def look(self):
        self._look_at_commands()
        jobs = set(self._rig.scheduler.jobs())
        # A listing takes time. Jobs that show in two in a row were all there between the two.
        held, self._jobs = jobs & self._jobs, jobs
        if held != self._held:
            self._held = held
            self._note("jobs", ids=sorted(held))
            for words in command_lines().values():
                if SECRET.search(" ".join(words)):
                    self._note("secret", where=f"the arguments of {words[:3]}")
        if self._bystander_runs and not self._bystander_runs():
            self._bystander_runs = None
            self._note("bystander_ended")

    def _look_at_commands(self):
        for mark in commands.marks(self._rig.folder)[self._mark_count :]:
            self._mark_count += 1
            self._last_seen[mark.pid] = 0
            self._note("started", **mark._asdict())
        for pid in list(self._last_seen):
            now = time.monotonic()
            if is_running(pid):
                self._last_seen[pid] = now
            else:
                self._note("ended", pid=pid, last_seen=self._last_seen.pop(pid))
