"""A pool of two hosts, whose list of jobs is the process table and its agents' files."""

import contextlib
import shutil
import signal
import sys

import psutil

from tests.support import eventually
from tests.systems.faults.network import WORKERS
from tests.systems.faults.rig import PATIENCE
from tests.systems.faults.schedule import AGENTS
from tests.systems.faults.schedulers import Local
from watchbill.runner.process import processes

_MARK = "FAULTS_HOST"


def runners_in(folder, hosts):
    """The live runners of the hosts whose folders match the pattern, by job."""
    jobs = {}
    with contextlib.suppress(FileNotFoundError):
        for path in folder.glob(f"{hosts}/runners/*/*.*.*.*"):
            tag, _, pid, started = path.name.split(".")
            process = processes.find(int(pid))
            if process and not process.is_dead and process.started == int(started):
                jobs[tag.rpartition("-")[2]] = process.pid
    return jobs


class Pool(Local):
    def config(self, limit, warm):
        return super().config(limit, warm).replace('"local"', '"pool"')

    def start(self, rig):
        client = rig.client()
        env = rig.env_for(client.create_token("hosts", "host", cluster="here").token)
        self._folder = rig.folder / "client/hosts/here"
        for name in AGENTS:
            # Neither host holds all that the queue allows, so both are used.
            join = [sys.executable, "-m", "watchbill", "join", "here", "--name", name, "--cpu=4"]
            rig.add(name, join, {**env, _MARK: name}, host=WORKERS)
        eventually(lambda: len(client.list_hosts("here")) == len(AGENTS), PATIENCE)

    def jobs(self, host="*"):
        return runners_in(self._folder, host)

    def signal_host(self, host, number):
        """Signals every process of the host, and returns their ids."""
        every = psutil.process_iter(["environ"])
        found = [one for one in every if (one.info["environ"] or {}).get(_MARK) == host]
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return [process.pid for process in found]

    def power_off(self, host):
        eventually(lambda: not self.signal_host(host, signal.SIGKILL), PATIENCE)
        shutil.rmtree(self._folder / host / "runners", ignore_errors=True)
