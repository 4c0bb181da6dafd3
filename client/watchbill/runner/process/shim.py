"""The keeper: the small process between the runner and the command, which owns the command's tree.

It is forked before grpcio is imported. The runner orders `start` and `stop`; the keeper answers
each start with `failed`, or with `started` and later `ended`, once nothing of the tree is left.
The order `beside` adds a further command to that tree, and is answered by its own pipes.
"""

import contextlib
import os
import select
import signal
from typing import Any

from watchbill.runner.process import cgroups, processes, signals
from watchbill.runner.process.exec_shim import NOT_RUNNING, Pipes, fork_exec_shim
from watchbill.runner.process.ipc import IpcSocket
from watchbill.runner.process.spawn import Launch, StartError, spawn
from watchbill.runner.process.trees import Tree


class ShimClient:
    """The runner's side. Making one forks the keeper."""

    def __init__(self, cgroup: str, ca_file: str) -> None:
        self._cgroup, self._ca_file = cgroup, ca_file
        self.line, far_end = IpcSocket.pair()
        self.output, command_output = os.pipe()
        processes.become_subreaper()

        def main() -> int:
            try:
                self.line.close()
                os.close(self.output)
                _Shim(far_end, command_output, cgroup).run()
                return 0
            finally:
                self._clear_up()

        self._pid = processes.fork(main)
        far_end.close()
        os.close(command_output)
        os.set_blocking(self.output, False)

    def start(self, launch: Launch, *given: int) -> None:
        """A file that is given replaces the command's standard input."""
        self._order("start", *launch, files=given)

    def stop(self, grace: float | None = None) -> None:
        self._order("stop", grace)

    def run_beside(self, command: list[str], pipes: Pipes) -> None:
        self._order("beside", command, files=pipes)

    def _order(self, *order: object, files: tuple[int, ...] = ()) -> None:
        os.kill(self._pid, signal.SIGCONT)  # Its pid is ours until `close` reaps it.
        self.line.send(*order, files=files)

    def close(self) -> None:
        """Kills whatever is left, the keeper included."""
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0
            self._clear_up()

    def _clear_up(self) -> None:
        processes.kill_descendants()
        cgroups.Cgroups(self._cgroup, cgroups.own_homes()).remove()
        with contextlib.suppress(OSError):
            os.unlink(self._ca_file)


class _Shim:
    """The keeper's side."""

    def __init__(self, line: IpcSocket, output: int, cgroup: str) -> None:
        self._line, self._output, self._cgroup = line, output, cgroup
        self._runner = processes.find(os.getppid())
        # Out of the runner's group, so that it outlives a KILL sent to that group.
        os.setpgid(0, 0)
        processes.become_subreaper()
        self._signals = signals.SignalPipe(signal.SIGCHLD, *signals.ENDING)
        self._got_term = False

    def run(self) -> None:
        """Returns when the runner has gone."""
        with contextlib.suppress(EOFError):
            while True:
                match self._next_order(None):
                    case ("start", *fields):
                        self._keep(Launch(*fields))
                    case ("beside", _):
                        self._refuse(NOT_RUNNING)

    def _next_order(self, timeout: float | None) -> Any:
        """Returns None early on any signal, such as that of a child's end."""
        readable, _, _ = select.select([self._line, self._signals], [], [], timeout)
        if (ending := self._signals.take() & signals.ENDING) and self._runner:
            processes.send(self._runner, *ending)
        self._got_term |= signal.SIGTERM in ending
        return self._line.expect() if self._line in readable else None

    def _keep(self, launch: Launch) -> None:
        is_limited, homes = launch.cpu_limit or launch.memory_limit_bytes, cgroups.own_homes()
        groups = cgroups.Cgroups(self._cgroup, homes if is_limited else {})
        # Under a scheduler, the memory limit is on the cgroup that we are in ourselves.
        ours = cgroups.Cgroups("", {} if launch.memory_limit_bytes else homes)
        kills_around = ours.oom_kills()
        doors = set(groups.make(launch.cpu_limit, launch.memory_limit_bytes).values())
        try:
            pid = spawn(launch, self._output, doors, *self._line.files)
        except StartError as error:
            groups.remove()
            self._line.send("failed", str(error), error.exit_code)
            return
        finally:
            for file in self._line.files:
                os.close(file)
        self._line.send("started", pid)
        tree = Tree(pid, launch.stop_grace)
        # A further command that is killed for memory says nothing of how the node's own ends.
        kills_before: dict[int, int] = {}
        kills_excused = 0
        while tree.tend():
            for minder in kills_before.keys() & tree.reaped.keys():
                kills = groups.oom_kills() - kills_before.pop(minder)
                if tree.reaped[minder] and tree.returncode is None:
                    kills_excused = min(kills_excused + kills, groups.oom_kills())
            match self._next_order(tree.timeout):
                case ("stop", grace):
                    tree.stop(grace)
                case ("beside", _) if tree.is_ending:
                    self._refuse(NOT_RUNNING)
                case ("beside", command):
                    kills = groups.oom_kills()
                    if minder := self._mind(launch._replace(command=command), doors):
                        kills_before[minder] = kills
            # We lead a group of our own, so whoever signals us is likely signalling every process.
            tree.may_have_had_term = self._got_term
        was_killed = tree.returncode in (-signal.SIGKILL, 128 + signal.SIGKILL)
        out_of_memory = groups.oom_kills() > kills_excused or (
            was_killed and ours.oom_kills() > kills_around
        )
        groups.remove()
        self._line.send("ended", tree.returncode, tree.was_stopped, out_of_memory)

    def _mind(self, launch: Launch, doors: set[str]) -> int:
        """Returns the minder's pid, or 0."""
        pipes = Pipes(*self._line.files)
        try:
            pid = fork_exec_shim(launch, pipes, doors)
        except OSError as error:
            self._refuse(str(StartError.of_fork(error)))
            return 0
        pipes.close()
        return pid

    def _refuse(self, cause: str) -> None:
        pipes = Pipes(*self._line.files)
        pipes.refuse(cause)
        pipes.close()
