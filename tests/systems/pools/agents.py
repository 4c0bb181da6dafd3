"""Real agents, each with a folder of its own, as on a machine of its own."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys

import psutil

from tests import forkserver
from tests.support import eventually

POOL = '\n[clusters.lab]\ndriver = "pool"\n'
_MARK = "WATCHBILL_TEST_HOST"


class Agent:
    """As a context manager it joins on entry. On exit all of the host's processes end."""

    def __init__(self, service, folder, name, *args, cluster="lab", token=None, env=None):
        self.name, self.cluster, self._service, self._folder = name, cluster, service, folder
        self.args = ["join", cluster, "--name", name, *map(str, args)]
        self.state = folder / "state/hosts" / cluster / name
        self.process = None
        self.env = {
            **service.env,
            "WATCHBILL_STATE_DIR": str(folder / "state"),
            "WATCHBILL_SERVER": service.address,
            "WATCHBILL_TOKEN": token or service.token,
            "WATCHBILL_CA": str(service.ca),
            _MARK: str(folder),
            **(env or {}),
        }
        folder.mkdir(parents=True, exist_ok=True)

    def spawn(self):
        with (self._folder / "join.log").open("wb") as log:
            self.process = forkserver.spawn(
                self.args, env=self.env, cwd=self._folder, stdout=log, stderr=log
            )
        return self.process

    def start(self):
        self.spawn()
        eventually(lambda: "Joined" in self.log() or self.process.poll() is not None)
        assert "Joined" in self.log(), self.log()
        return self

    def run(self, *args):
        """Runs the command to its end, in a new Python."""
        command = [sys.executable, "-m", "watchbill", *self.args, *args]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=60)

    def refusal(self):
        assert self.spawn().wait(30) != 0
        return self.log()

    def log(self):
        return (self._folder / "join.log").read_text()

    def stop(self, number=signal.SIGTERM):
        """Ends the agent alone."""
        self.process.send_signal(number)
        self.process.wait(30)

    def processes(self):
        """Lists the agent, its forker, its runners and their commands."""
        every = psutil.process_iter(["environ"])
        marked = {p for p in every if (p.info["environ"] or {}).get(_MARK) == str(self._folder)}
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process and self.process.poll() is None:
                marked.add(psutil.Process(self.process.pid))
        return marked

    def signal_all(self, number):
        found = self.processes()
        for process in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(number)
        return found

    def power_off(self):
        self.signal_all(signal.SIGSTOP)
        eventually(lambda: not self.signal_all(signal.SIGKILL))
        if self.process:
            self.process.wait(30)
        shutil.rmtree(self.state / "runners", ignore_errors=True)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.power_off()
            raise

    def __exit__(self, *_):
        self.power_off()
        for path in (self._folder / "join.log", self.state / "agent.log"):
            assert not os.path.exists(path) or "Traceback" not in path.read_text(), path.read_text()
