"""What the fixtures of OpenPBS and Torque have in common."""

import contextlib
import os
import re
from pathlib import Path
from types import MappingProxyType

from tests.systems.batch.scheduler import Scheduler


class PbsFamily(Scheduler):
    submit_command, list_command, cancel_command = "qsub", "qstat", "qdel"
    has_dry_run = False
    has_history = os.environ.get("JOB_HISTORY") != "off"
    job_id_variable = "PBS_JOBID"
    hold_flag, short_walltime = "-h", "12s"
    inside_a_job = MappingProxyType(
        dict.fromkeys(
            ("PBS_JOBID", "PBS_NODEFILE", "PBS_ARRAY_INDEX", "PBS_O_WORKDIR", "TMPDIR", "NCPUS"),
            "987654",
        )
    )
    does_not_apply = MappingProxyType(
        {
            "test_a_preferred_host_is_used_if_it_has_room_and_never_waited_for": (
                "qsub has no soft request for a host"
            ),
        }
    )

    @classmethod
    def put_on_path(cls):
        """Both have a qsub, and so may the machine."""
        cls.prefix = Path(os.environ[cls.prefix_variable])
        os.environ["PATH"] = f"{cls.prefix}/bin:{cls.prefix}/sbin:{os.environ['PATH']}"

    def qmgr(self, *lines):
        self.administer("qmgr", input="\n".join(lines) + "\n")

    def jobs(self, states="[^C]"):
        """The name of each job that waits or runs, by its id."""
        listing = self.run("qstat", "-f", errors="replace").replace("\n\t", "")
        found = re.findall(r"(?ms)^Job Id: (\S+).*? Job_Name = (\S+).*? job_state = (\w)", listing)
        return {job_id: name for job_id, name, state in found if re.match(states, state)}

    def running(self):
        return set(self.jobs("R"))

    def submit(self, name, *options, script="exec sleep 600"):
        words = ("qsub", *self.submit_options, "-N", name, "-j", "oe", "-o", "/dev/null", *options)
        return self.run(*words, input=f"{script}\n").strip()

    def submit_as_another_user(self):
        words = ("qsub", *self.submit_options, "-h", "-j", "oe", "-o", "/dev/null")
        return self.administer(*words, input="true\n", user="daemon", group="daemon").strip()

    @contextlib.contextmanager
    def job_history(self, is_on):
        self.qmgr(f"set server {self.history_settings[is_on]}")
        try:
            yield
        finally:
            self.qmgr(f"set server {self.history_settings[self.has_history]}")

    def occupy(self, host, cpus=8):
        return self.submit("other", *self.on_host(host, cpus))

    def cancel(self, *job_ids):
        self.administer("qdel", *job_ids, check=False)

    @contextlib.contextmanager
    def taking_no_more_jobs(self):
        """Gives the reason that nodes then have, and the scheduler's words. One job must exist."""
        self.qmgr("set queue main max_queuable = 1")
        try:
            yield "waiting_for_quota", "Maximum number of jobs already in queue"
        finally:
            self.qmgr("unset queue main max_queuable")

    def rename(self, job_id, name):
        self.run("qalter", "-N", name, job_id)

    def hasten_walltime(self, job_id):
        """It is short enough to wait for."""

    def all_that_is_shown(self, job_id):
        return self.run("qstat", "-f", job_id).replace("\n\t", "")

    def add_queue(self, name):
        self.qmgr(
            f"create queue {name} queue_type = execution, enabled = true, started = true",
            f"set queue {name} resources_max.walltime = 01:00:00",
        )

    def _until_hosts_are_free(self):
        def free():
            return self.run("pbsnodes", "-a", check=False).count(" state = free\n")

        self._until(lambda: free() == len(self.machines))
