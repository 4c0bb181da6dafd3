"""Forks a pool's runners from an interpreter that has loaded all they need, which is not grpcio.

The agent has threads, so it cannot fork them itself. It sends `start`, which is answered with
`started` or `failed`, and later with `exited`. The forker ends with its agent; runners do not.
"""

from watchbill.runner import imports

if __name__ == "__main__":
    imports.defer(imports.UNUSED)  # The less is loaded, the fewer pages each runner copies.

import contextlib
import gc
import os
import select
import signal
import socket
import sys

from watchbill._shared import features
from watchbill.runner.agent_connection import AgentConnection
from watchbill.runner.environment import as_set_up
from watchbill.runner.launch_spec import Preparer
from watchbill.runner.loop import Loop
from watchbill.runner.process import cgroups, processes, signals
from watchbill.runner.process.ipc import IpcSocket
from watchbill.runner.process.shim import ShimClient
from watchbill.runner.v1 import runner_pb2 as pb

_FEATURES = sorted(features.declared(pb.DESCRIPTOR))


def main() -> None:
    """Takes the agent's socket, the folder for runners' files, and their working folder."""
    _, end, folder, cwd = sys.argv
    os.chdir(cwd if os.access(cwd, os.X_OK) else "/")
    ipc, job_env = IpcSocket(socket.socket(fileno=int(end))), as_set_up(os.environ)
    children = signals.SignalPipe(signal.SIGCHLD)
    # A runner unblocks them when it is ready for them.
    signal.pthread_sigmask(signal.SIG_BLOCK, signals.ENDING | signals.WARNINGS)
    gc.freeze()
    with contextlib.suppress(EOFError):
        while True:
            readable, _, _ = select.select([ipc.fileno(), children.fileno()], [], [])
            if children.take():
                for pid, status in processes.reap()[0].items():
                    ipc.send("exited", pid, os.waitstatus_to_exitcode(status))
            if ipc.fileno() in readable:
                _, name, ticket, variables = ipc.expect()
                try:
                    ipc.send("started", name, *_fork(folder, name, ticket, job_env | variables))
                except OSError as error:
                    ipc.send("failed", name, f"its runner could not be started: {error}")


def mark_of(name: str) -> int:
    return processes.job_marker(name, "")


def _fork(folder: str, name: str, ticket: bytes, job_env: dict[str, str]) -> tuple[int, int]:
    """Starts a runner, and names its file of output so that a later agent finds the process."""
    with open(f"{folder}/{name}", "ab") as output:
        pid = processes.fork(lambda: _run(folder, name, ticket, job_env, output.fileno()))
    process = processes.find(pid)
    started = process.started if process else 0
    try:
        os.rename(f"{folder}/{name}", f"{folder}/{name}.{pid}.{started}")
    except OSError:
        os.kill(pid, signal.SIGKILL)
        raise
    return pid, started


def _run(folder: str, name: str, ticket_bytes: bytes, job_env: dict[str, str], output: int) -> int:
    os.setsid()
    signal.set_wakeup_fd(-1)
    signals.raw.signal(signal.SIGCHLD, signals.raw.SIG_DFL)
    os.dup2(output, 1)
    os.dup2(output, 2)
    processes.close_files_except()
    processes.set_job_marker(mark := mark_of(name))
    ca_file = f"{folder}/{name}.pem"
    with contextlib.closing(ShimClient(cgroups.name_for(mark, 0), ca_file)) as shim:
        signal_pipe = signals.SignalPipe(*signals.ENDING, *signals.WARNINGS)
        ticket = pb.Ticket.FromString(ticket_bytes)
        # The service fills in the rest from the job's record.
        hello = pb.Hello(runner_id=os.urandom(16).hex(), features=_FEATURES)
        preparer = Preparer(ticket, job_env, ca_file)
        return Loop(ticket, hello, shim, preparer, signal_pipe, lambda: "", AgentConnection).run()


if __name__ == "__main__":
    main()
