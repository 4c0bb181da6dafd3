"""A service that has nothing to do but hold one Go watch and one Python watch."""

import contextlib
import os
import sys
from pathlib import Path

from tests.systems.polyglot.programs import Program, environment
from watchbill_server.testing import Service

# Each library's own trace of a keepalive ping.
GO_TRACE, GO_PING = {"GODEBUG": "http2debug=2"}, 'wrote PING len=8 ping="' + r"\x00" * 8
PYTHON_TRACE, PYTHON_PING = {"GRPC_TRACE": "http_keepalive"}, "Finish keepalive ping"
PYTHON_WATCH = """
import watchbill
for each in watchbill.Client().watch_supervisors():
    print("supervisors:", *each.addresses, *["(stale)"] * each.stale, flush=True)
"""


class Idling(contextlib.ExitStack):
    def start(self, folder, builds):
        builds.folder("go")
        # At this level, gRPC logs each too_many_pings that the service gets from etcd.
        self.service = self.enter_context(Service(folder, env={"GRPC_VERBOSITY": "INFO"}))
        env = environment(self.service, "idle")
        self.go = self.enter_context(builds.start("go", [], env | GO_TRACE))
        self.python = self.enter_context(
            Program([sys.executable, "-c", PYTHON_WATCH], env=env | PYTHON_TRACE)
        )
        self.go.until_it_sees([])
        self.python.until_it_sees([])
        self.first_sockets = self.sockets()

    def sockets(self):
        """Those to etcd too. A connection that was dropped and made again has another number."""
        targets = set()
        for descriptor in Path(f"/proc/{self.service.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                targets.add(os.readlink(descriptor))
        return {target for target in targets if target.startswith("socket:")}
