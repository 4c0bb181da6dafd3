"""All that the suite knows of the system that runs its jobs. Another needs only these methods."""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from tests.systems.faults.network import WORKERS, on

FOREIGN_TAG = "wb-elsewhere2-25bf8e-2222-2222222222"


def command_lines():
    lines = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            lines[int(pid)] = os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).split("\0")
    return lines


class Local:
    """The local driver, whose list of jobs is the process table."""

    def config(self, limit, warm):
        return f"""
            [clusters.here]
            driver = "local"
            [clusters.here.queues.main]
            total_nodes = {limit}
            warm = {warm}
        """

    def prepare(self, rig):
        """Called before the replicas start."""

    def start(self, rig):
        """Called once the replicas serve."""

    def jobs(self):
        """The service's jobs by the scheduler's id, each with its runner's pid, if it has one."""
        jobs = {}
        for pid, words in command_lines().items():
            with contextlib.suppress(ProcessLookupError):
                is_runner = words[1:3] == ["-m", "watchbill.runner"] and os.getsid(pid) == pid
                if is_runner and words[3] != FOREIGN_TAG:
                    jobs[str(pid)] = pid
        return jobs

    def start_bystander(self, folder):
        """Starts what looks like another installation's job. Gives a test of whether it runs."""
        package = folder / "bystander" / "watchbill"
        package.mkdir(parents=True)
        (package / "__init__.py").touch()
        (package / "runner.py").write_text("import signal; signal.pause()")
        command = on(WORKERS, sys.executable, "-m", "watchbill.runner", FOREIGN_TAG, "--rank", 0)
        process = subprocess.Popen(command, cwd=package.parent, start_new_session=True)
        return lambda: process.poll() is None
