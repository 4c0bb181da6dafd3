"""A Mars or Xorbits cluster, started as the manual says, and a user's program connected to it."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

from tests.support import eventually
from watchbill_server.testing import Service

ROOT = Path(__file__).parents[3]
APP = "mars"
PATIENCE = 240
MEMORY = 2 * 2**30


class FrameworkError(Exception):
    def __init__(self, error, kinds):
        super().__init__(error)
        self.kinds = kinds


class Cluster(contextlib.ExitStack):
    def __init__(self, framework, folder, *, autoscale=None, service_config=""):
        super().__init__()
        self.framework, self.folder = framework, folder
        self.python = str(ROOT / ".envs" / framework / "bin" / "python")
        self.package = "mars" if framework == "pymars" else "xorbits"
        self._autoscale, self._service_config = autoscale, service_config
        self._program = None

    def start_service(self):
        self.service = self.enter_context(
            Service(self.folder / "service", config=self._service_config)
        )
        self.client = self.enter_context(self.service.client(app=APP))
        # Both frameworks leave files in the home and temporary folders.
        self._folders = {"HOME": str(self.folder), "TMPDIR": str(self.folder)}
        self.config = self.write_config("mars.yml", f"{self.service.address}/{APP}")

    def write_config(self, name, lookup_address):
        config = {
            "@inherits": "@default",
            "cluster": {"backend": "watchbill", "lookup_address": lookup_address},
            "web": {"host": "127.0.0.1"},
        }
        if self._autoscale:
            config["scheduling"] = {"autoscale": {"enabled": True, **self._autoscale}}
        if self.framework == "xorbits":
            config["third_party_modules"] = ["watchbill.integrations.xorbits"]
        (self.folder / name).write_text(json.dumps(config))
        return str(self.folder / name)

    def command(self, role, address, *args, config=None):
        module = f"{self.package}.{role}"
        return [self.python, "-m", module, "-e", address, "-f", config or self.config, *args]

    def store_template(self, **changes):
        sizes = ["--n-cpu", "{cpu}", "--mem-bytes", "{memory_bytes}"]
        command = self.command("worker", "{address}", *sizes)
        template = {"command": command, "memory_bytes": MEMORY, "env": self._folders}
        self.client.apply_app(workers={"default": template | changes})

    def spawn(self, name, command, env=None, **options):
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen(
                command,
                env=self.service.env | self._folders | (env or {}),
                cwd=self.folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self.callback(end_tree, process)
        return process

    def log(self, name="supervisor"):
        return (self.folder / f"{name}.log").read_text()

    def start_supervisor(self, address="127.0.0.1:7777"):
        self.address = address
        self.supervisor = self.spawn("supervisor", self.command("supervisor", address))
        self.until(lambda: self.supervisor.poll() or address in self.supervisors())
        assert self.supervisor.poll() is None, self.log()

    def supervisors(self):
        return list(self.client.get_supervisors().addresses)

    def call(self, name, *args):
        """Calls a function of program.py."""
        if not self._program:
            self._start_program()
        print(json.dumps([name, *args]), file=self._program.stdin, flush=True)
        line = self._answers.readline()
        assert line, self.log("program")
        if "error" in (answer := json.loads(line)):
            raise FrameworkError(**answer)
        return answer["result"]

    def until(self, condition):
        """Asks seldom, since Mars needs the CPU."""
        return eventually(lambda: condition() or time.sleep(0.2), PATIENCE)

    def _start_program(self):
        reading, writing = os.pipe()
        self._program = self.spawn(
            "program",
            [self.python, Path(__file__).with_name("program.py"), self.framework, self.address],
            env={"ANSWERS": f"/dev/fd/{writing}"},
            pass_fds=[writing],
            stdin=subprocess.PIPE,
            text=True,
        )
        os.close(writing)
        self._answers = self.enter_context(os.fdopen(reading))


class Tasks:
    """More tasks than there are slots. None ends before `finish`."""

    COUNT = 12

    def __init__(self, cluster, folder):
        self._cluster, self._folder = cluster, folder
        cluster.call("start_tasks", str(folder), self.COUNT)

    def places(self):
        """For each worker that has begun a task, the process that did."""
        places = [json.loads(file.read_text()) for file in self._folder.glob("*.json")]
        return {place["address"]: place["pid"] for place in places}

    def finish(self):
        (self._folder / "gate").touch()
        assert self._cluster.call("finish_tasks") == [n**2 for n in range(self.COUNT)]


def end_tree(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def descendants(pid):
    return {child.pid for child in psutil.Process(pid).children(recursive=True)}


def listening_addresses(pid):
    connections = psutil.Process(pid).net_connections("tcp")
    return [each.laddr for each in connections if each.status == psutil.CONN_LISTEN]
