"""The keeper: the small process between the runner and the command, which owns the command's tree.

It is forked before grpcio is imported. The runner orders `start` and `stop`; the keeper answers
each start with `failed`, or with `started` and later `ended`, once nothing of the tree is left.
"""

import contextlib
import marshal
import os
import select
import signal
import sys
import time
from typing import Any

from watchbill.runner import cgroups, processes, signals
from watchbill.runner.spawn import Launch, StartError, spawn


class _Line:
    """One process's ends of the two pipes."""

    def __init__(self, reader: int, writer: int) -> None:
        self._reader, self._writer = reader, writer

    def fileno(self) -> int:
        return self._reader

    def send(self, *message: Any) -> None:
        data = marshal.dumps(message)
        with contextlib.suppress(BrokenPipeError), open(self._writer, "wb", closefd=False) as pipe:
            pipe.write(len(data).to_bytes(4, "big") + data)

    def receive(self) -> Any:
        """Returns None once the other process has gone."""
        try:
            return marshal.loads(self._read(int.from_bytes(self._read(4), "big")))
        except EOFError:
            return None

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := os.read(self._reader, size - len(data))):
                raise EOFError
            data += more
        return data

    def close(self) -> None:
        os.close(self._reader)
        os.close(self._writer)


class Keeper:
    """The runner's side. Making one forks the keeper."""

    def __init__(self, mark: int, ca_file: str) -> None:
        self._mark, self._ca_file = mark, ca_file
        orders, answers = os.pipe(), os.pipe()
        self.line, far_end = _Line(answers[0], orders[1]), _Line(orders[0], answers[1])
        self.output, command_output = os.pipe()
        processes.become_subreaper()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self.line.close()
                os.close(self.output)
                _Keeping(far_end, command_output, mark).run()
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                try:
                    self._clear_up()
                finally:
                    os._exit(0)
        far_end.close()
        os.close(command_output)
        os.set_blocking(self.output, False)

    def start(self, launch: Launch) -> None:
        self._order("start", *launch)

    def stop(self, grace: float | None = None) -> None:
        self._order("stop", grace)

    def _order(self, *order: object) -> None:
        os.kill(self._pid, signal.SIGCONT)  # Its pid is ours until `close` reaps it.
        self.line.send(*order)

    def close(self) -> None:
        """Kills whatever is left, the keeper included."""
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
            self._pid = 0
            self._clear_up()

    def _clear_up(self) -> None:
        processes.kill_descendants()
        cgroups.Cgroups(self._mark, cgroups.own_homes()).remove()
        with contextlib.suppress(OSError):
            os.unlink(self._ca_file)


class _Keeping:
    """The keeper's side."""

    def __init__(self, line: _Line, output: int, mark: int) -> None:
        self._line, self._output, self._mark = line, output, mark
        self._runner = processes.find(os.getppid())
        # Out of the runner's group, so that it outlives a KILL sent to that group.
        os.setpgid(0, 0)
        processes.become_subreaper()
        self._signals = signals.SignalPipe(signal.SIGCHLD, *signals.ENDING)

    def run(self) -> None:
        """Returns when the runner has gone."""
        with contextlib.suppress(EOFError):
            while True:
                match self._next_order(None):
                    case ("start", *fields):
                        self._keep(Launch(*fields))

    def _next_order(self, timeout: float | None) -> Any:
        """Returns None early on any signal, such as that of a child's end."""
        readable, _, _ = select.select(
            [self._line.fileno(), self._signals.fileno()], [], [], timeout
        )
        if (ending := self._signals.take() & signals.ENDING) and self._runner:
            processes.send(self._runner, *ending)
        if self._line.fileno() not in readable:
            return None
        if (order := self._line.receive()) is None:
            raise EOFError
        return order

    def _keep(self, launch: Launch) -> None:
        is_limited = launch.cpu_limit or launch.memory_limit_bytes
        groups = cgroups.Cgroups(self._mark, cgroups.own_homes() if is_limited else {})
        doors = groups.make(launch.cpu_limit, launch.memory_limit_bytes)
        try:
            pid = spawn(launch, self._output, set(doors.values()))
        except StartError as error:
            groups.remove()
            self._line.send("failed", str(error), error.exit_code)
            return
        self._line.send("started", pid)
        status, was_stopped = self._see_out(pid, launch.stop_grace)
        out_of_memory = groups.ran_out_of_memory()
        groups.remove()
        self._line.send("ended", os.waitstatus_to_exitcode(status), was_stopped, out_of_memory)

    def _see_out(self, pid: int, grace: float) -> tuple[int, bool]:
        """Waits for the command's exit or a stop, and then ends its whole tree."""
        status: int | None = None
        was_stopped, kill_at, pause = False, None, 0.005
        warned: set[tuple[int, int]] = set()
        while True:
            statuses, any_left = processes.reap()
            has_just_exited = status is None and pid in statuses
            if has_just_exited:
                status = statuses[pid]
            if not any_left:
                assert status is not None
                return status, was_stopped
            # The command's exit is a second round, for what it started while it was stopping.
            if has_just_exited or (was_stopped and kill_at is None):
                kill_at = kill_at or time.monotonic() + grace
                for process in processes.descendants():
                    if (process.pid, process.started) not in warned:
                        warned.add((process.pid, process.started))
                        processes.send(process, signal.SIGTERM, signal.SIGCONT)
            timeout = None if kill_at is None else kill_at - time.monotonic()
            if timeout is not None and timeout <= 0:
                for process in processes.descendants():
                    processes.send(process, signal.SIGKILL)
                timeout = pause = min(pause * 2, 1.0)
            if (order := self._next_order(timeout)) and kill_at is None:
                was_stopped, grace = True, grace if order[1] is None else order[1]
