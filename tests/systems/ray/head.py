"""A Ray head, started as the manual says, and a user's program connected to it."""

import contextlib
import itertools
import json
import os
import subprocess
from pathlib import Path

from tests.systems.batch import machines
from tests.systems.batch.user import until
from tests.systems.frameworks.site import ROOT, running

FLAGS = [
    f"--node-ip-address={machines.LOGIN_IP}",
    "--include-dashboard=false",
    "--object-store-memory=80000000",
]
_numbers = itertools.count()


def lean(first_port):
    """Flags for a busy machine. Ray dies if its agents take 15 s to choose ports themselves."""
    names = (
        "dashboard-agent-grpc",
        "dashboard-agent-listen",
        "metrics-export",
        "runtime-env-agent",
    )
    ports = (f"--{name}-port={first_port + 100 * n}" for n, name in enumerate(names, 1))
    return ["--include-log-monitor=false", *ports]


class Head(contextlib.ExitStack):
    def __init__(self, service, environment="ray"):
        super().__init__()
        number = next(_numbers)
        self.service, self.port = service, 6379 + number
        self.address = f"{machines.LOGIN_IP}:{self.port}"
        # Ray's sockets need a short path.
        self.folder = machines.HOME.parent.parent / "pytest" / f"r{number}"
        self.folder.mkdir()
        # With this file in place, Ray asks no cloud's metadata address where it is.
        (self.folder / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = service.env | {
            "PATH": f"{ROOT}/.envs/{environment}/bin:{os.environ['PATH']}",
            "HOME": str(self.folder),
            "TMPDIR": str(self.folder),
            "RAY_TMPDIR": str(self.folder),
            "RAY_ADDRESS": self.address,
            "RAY_USAGE_STATS_ENABLED": "0",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_AUTOSCALER_PENDING_NODE_IDLE_TIMEOUT_S": "2",
            "RAY_health_check_period_ms": "1000",
        }
        self._program = None

    def command(self, config):
        module = "watchbill.integrations.ray"
        return ["python", "-m", module, config, f"--port={self.port}", *FLAGS, *lean(self.port)]

    def start(self, app, config):
        self.client = self.enter_context(self.service.client(app=app))
        self.callback(lambda: print(self.log("ray/session_latest/logs/monitor")[-4000:]))
        self.callback(self.client.delete_app, app)
        self.process = self.spawn("head", self.command(config))
        until(lambda: self.process.poll() is not None or "block forever" in self.log("head"))
        assert self.process.poll() is None, self.log("head")
        return self

    def spawn(self, name, command, **options):
        options = {"env": self.env, **options}
        return self.enter_context(running(command, self.folder / f"{name}.log", **options))

    def run(self, *command):
        return subprocess.run(
            command, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=300
        )

    def log(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text()[-20000:] if path.exists() else ""

    def call(self, name, *args):
        """Calls a function of program.py."""
        if not self._program:
            command = ["python", "-u", Path(__file__).with_name("program.py")]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self._program = self.spawn("program", command, **pipes)
        print(json.dumps([name, *args]), file=self._program.stdin, flush=True)
        line = self._program.stdout.readline()
        assert line, self.log("program")
        return json.loads(line)

    def hold(self, name, **options):
        """Starts a task that runs until `finish`, and says where it runs each time it begins."""
        self.call("submit", name, options)

    def places(self, name):
        return [json.loads(path.read_text()) for path in self.folder.glob(f"{name}-*.json")]

    def finish(self, name):
        (self.folder / name).touch()
        assert self.call("result", name) == name

    def nodes(self, node_type=None, include_ended=False):
        nodes = self.client.list_nodes(include_ended=include_ended)
        return [node for node in nodes if node_type in (None, node.request_id.split("/")[0])]

    def autoscaler(self):
        children = self.process.children()
        [monitor] = [each for each in children if "v2/monitor.py" in " ".join(each.cmdline())]
        return monitor
