"""Forks the shim: the small process between the runner and the command, which owns its tree.

It is forked before grpcio is imported. The runner requests `start`, `signal` and `stop`; the shim
answers each start with `failed`, or with `started` and later `used` and `ended`, once nothing of
the tree is left. The request `exec` adds a command to that tree, and is answered through its pipes.
"""

import contextlib
import math
import os
import select
import signal
from typing import Any

from watchbill.runner.process import cgroups, processes, signals
from watchbill.runner.process.exec_shim import NOT_RUNNING, Pipes, fork_exec_shim
from watchbill.runner.process.ipc import IpcSocket
from watchbill.runner.process.relay import SignalRelay
from watchbill.runner.process.spawn import Launch, StartError, spawn
from watchbill.runner.process.trees import Tree


class ShimClient:
    """Sends the runner's requests to the shim. Making one forks the shim."""

    def __init__(self, cgroup: str, ca_file: str) -> None:
        self._cgroup, self._ca_file = cgroup, ca_file
        self.ipc, far_end = IpcSocket.pair()
        self.output, command_output = os.pipe()
        processes.become_subreaper()

        def main() -> int:
            try:
                self.ipc.close()
                os.close(self.output)
                _Shim(far_end, command_output, cgroup).run()
                return 0
            finally:
                self._clean_up()

        self._pid = processes.fork(main)
        far_end.close()
        os.close(command_output)
        os.set_blocking(self.output, False)

    @property
    def pid(self) -> int:
        return self._pid

    def start(self, launch: Launch, *stdin: int) -> None:
        """Starts the command. A file in `stdin` replaces its standard input."""
        self._request("start", *launch, files=stdin)

    def stop(self, grace: float | None = None) -> None:
        self._request("stop", grace)

    def signal_command(self, number: int) -> None:
        self._request("signal", number)

    def start_exec(self, command: list[str], pipes: Pipes) -> None:
        self._request("exec", command, files=pipes)

    def _request(self, *request: object, files: tuple[int, ...] = ()) -> None:
        os.kill(self._pid, signal.SIGCONT)  # Its pid is ours until `close` reaps it.
        self.ipc.send(*request, files=files)

    def close(self) -> None:
        """Kills whatever is left, the shim included."""
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0
            self._clean_up()

    def _clean_up(self) -> None:
        processes.kill_descendants()
        cgroups.Cgroups(self._cgroup, cgroups.own_parents()).remove()
        with contextlib.suppress(OSError):
            os.unlink(self._ca_file)


class _Shim:
    """Serves the runner's requests, in the shim's process."""

    def __init__(self, ipc: IpcSocket, output: int, cgroup: str) -> None:
        self._ipc, self._output, self._cgroup = ipc, output, cgroup
        self._runner = processes.find(os.getppid())
        # Out of the runner's group, so that it outlives a KILL sent to that group.
        os.setpgid(0, 0)
        processes.become_subreaper()
        # Grid Engine warns every process with USR1 and USR2. Where the job's script has them
        # ignored, they stay so, or the command would die of the warning before its TERM.
        self._ignored = tuple(n for n in signals.WARNINGS if signal.getsignal(n) == signal.SIG_IGN)
        self._signals = signals.SignalPipe(signal.SIGCHLD, *signals.ENDING, *signals.WARNINGS)
        self._relay = SignalRelay()
        self._got_term = False

    def run(self) -> None:
        """Serves requests until the runner exits."""
        with contextlib.suppress(EOFError):
            while True:
                match self._next_request(None):
                    case ("start", *fields):
                        self._supervise(Launch(*fields)._replace(ignored_signals=self._ignored))
                    case ("exec", _):
                        Pipes(*self._ipc.files).refuse(NOT_RUNNING)

    def _next_request(self, timeout: float | None) -> Any:
        """Waits for a request. Returns None on a timeout or on any signal, SIGCHLD included."""
        readable, _, _ = select.select(
            [self._ipc.fileno(), self._signals.fileno()], [], [], timeout
        )
        received = self._signals.take()
        # We lead a group of our own, so whoever signals us is likely signalling every process.
        self._relay.note_delivered(received & signals.WARNINGS)
        if (ending := received & signals.ENDING) and self._runner:
            processes.send(self._runner, *ending)
        self._got_term |= signal.SIGTERM in ending
        return self._ipc.expect() if self._ipc.fileno() in readable else None

    def _supervise(self, launch: Launch) -> None:
        """Starts the command, and serves requests until its whole tree has ended."""
        is_limited, parents = launch.cpu_limit or launch.memory_limit_bytes, cgroups.own_parents()
        groups = cgroups.Cgroups(self._cgroup, parents if is_limited else {})
        # Under a scheduler, the memory limit is on the cgroup that we are in ourselves.
        job = cgroups.Cgroups("", {} if launch.memory_limit_bytes else parents)
        job_kills = job.oom_kills()
        procs_files = set(groups.make(launch.cpu_limit, launch.memory_limit_bytes).values())
        try:
            pid = spawn(launch, self._output, procs_files, *self._ipc.files)
        except StartError as error:
            groups.remove()
            self._ipc.send("failed", str(error), error.exit_code)
            return
        finally:
            for file in self._ipc.files:
                os.close(file)
        self._ipc.send("started", pid)
        tree, self._relay = Tree(pid, launch.stop_grace), SignalRelay()
        # An exec that is killed for memory says nothing of how the node's own ends.
        kills_before: dict[int, int] = {}
        exec_kills = 0
        while tree.poll():
            for exec_shim in kills_before.keys() & tree.reaped.keys():
                kills = groups.oom_kills() - kills_before.pop(exec_shim)
                if tree.reaped[exec_shim] and tree.returncode is None:
                    exec_kills = min(exec_kills + kills, groups.oom_kills())
            timeouts = {tree.timeout, self._relay.timeout} - {math.inf}
            match self._next_request(min((t for t in timeouts if t is not None), default=None)):
                case ("signal", number):
                    self._relay.add(number)
                case ("stop", grace):
                    tree.stop(grace)
                case ("exec", _) if tree.is_ending:
                    Pipes(*self._ipc.files).refuse(NOT_RUNNING)
                case ("exec", command):
                    kills = groups.oom_kills()
                    if exec_shim := self._run_exec(launch._replace(command=command), procs_files):
                        kills_before[exec_shim] = kills
            for number in self._relay.take():
                tree.signal_command(number)
            tree.may_have_had_term = self._got_term
        was_killed = tree.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
        out_of_memory = groups.oom_kills() > exec_kills or (
            was_killed and job.oom_kills() > job_kills
        )
        groups.remove()
        self._ipc.send("used", tree.cpu_seconds, tree.largest_bytes)
        self._ipc.send("ended", tree.returncode, tree.was_stopped, out_of_memory)

    def _run_exec(self, launch: Launch, procs_files: set[str]) -> int:
        """Forks an exec shim. Returns its pid, or 0 if the fork failed."""
        pipes = Pipes(*self._ipc.files)
        try:
            pid = fork_exec_shim(launch, pipes, procs_files)
        except OSError as error:
            pipes.refuse(str(StartError.of_fork(error)))
            return 0
        pipes.close()
        return pid
