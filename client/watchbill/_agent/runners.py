"""Starts and stops a host's runners as ordered, and adopts those of an earlier agent."""

import asyncio
import contextlib
import logging
import math
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from watchbill._agent import wire
from watchbill._agent.folder import HostFolder
from watchbill.runner import exit_reasons
from watchbill.runner.environment import gpu_variable, inheritable
from watchbill.runner.forker import mark_of
from watchbill.runner.process import cgroups, processes
from watchbill.runner.v1 import agent_pb2 as pb

log = logging.getLogger("watchbill.agent")

_EXIT_SECONDS = 3.0
"""On top of its command's grace, a runner gets this long to report and exit."""
_SWEEP_EVERY = 0.25
_OUTPUT_BYTES = 2**11


@dataclass
class Runner:
    id: pb.RunnerName
    process: processes.Process | None = None
    """None until the forker has answered."""
    is_watched: bool = True
    """Whether the forker will say when it exits. If not, it is looked for."""
    kill_at: float = math.inf
    exit_code: int | None = None
    exit: pb.Exit | None = None

    @property
    def name(self) -> str:
        return name_of(self.id)


def name_of(runner: pb.RunnerName) -> str:
    return f"{runner.tag}.{runner.rank}"


class Runners:
    def __init__(self, folder: HostFolder) -> None:
        self.by_name: dict[str, Runner] = {}
        self.on_exit: Callable[[pb.Exit], None] = lambda _: None
        self.welcome = pb.Welcome()
        self._folder = folder
        self._forgotten: set[str] = set()
        """Runners that are still stopping, and whose room the service takes to be free."""
        self.deferred: dict[str, pb.Order] = {}
        """Starts that wait for those to end. They hold only while their stream lasts."""
        self._by_pid: dict[int, Runner] = {}
        self._forker: asyncio.StreamWriter | None = None
        self._starts: dict[str, tuple[object, ...]] = {}
        """What the forker has yet to answer."""
        self._answered, self._has_work = asyncio.Event(), asyncio.Event()
        # Each runner takes a socket here. Commands keep the limit that the agent was given.
        self._file_limits = _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self._adopt()

    @property
    def running(self) -> int:
        return sum(not runner.exit for runner in self.by_name.values())

    async def with_pid(self, pid: int) -> Runner | None:
        """Finds a runner that has called, which it may do before the forker has answered."""
        while pid not in self._by_pid and self._starts:
            self._answered.clear()
            await self._answered.wait()
        return self._by_pid.get(pid)

    def obey(self, order: pb.Order) -> None:
        runner = self.by_name.get(name := name_of(order.runner))
        self.deferred.pop(name, None)
        if order.action == pb.ACTION_FORGET:
            if runner:
                self._forgotten.add(name)
                self._drop(runner) if runner.exit else self._stop(runner, order)
        elif runner is None and order.action == pb.ACTION_START and self._forgotten:
            self.deferred[name] = order
        elif runner is None and order.action == pb.ACTION_START:
            self._start(order)
        elif runner is None:
            self.on_exit(pb.Exit(runner=order.runner, unknown=True))
        elif runner.exit:
            self.on_exit(runner.exit)
        elif order.action == pb.ACTION_STOP:
            self._stop(runner, order)

    async def stop_all(self) -> None:
        """Stops every runner, and waits until each has told the service how its command ended."""
        self.deferred.clear()
        for runner in self.by_name.values():
            self._stop(runner, pb.Order())
            runner.kill_at = sys.float_info.max  # Whoever ends the agent decides when to kill.
        while self.running:
            await asyncio.sleep(0.05)

    def _stop(self, runner: Runner, order: pb.Order) -> None:
        if runner.kill_at == math.inf and not runner.exit:
            grace = (
                order.stop_grace.ToMilliseconds() or self.welcome.stop_grace.ToMilliseconds()
            ) / 1000
            runner.kill_at = time.monotonic() + grace + _EXIT_SECONDS
            self._has_work.set()
            if runner.process:
                processes.send(runner.process, signal.SIGTERM, signal.SIGCONT)

    async def run(self) -> None:
        await asyncio.gather(self._keep_forker(), self._sweep_forever())

    def _adopt(self) -> None:
        for path in self._folder.runners.glob("*.*.*.*"):
            tag, rank, pid, started = path.name.split(".")
            self._starts.pop(f"{tag}.{rank}", None)
            found = Runner(pb.RunnerName(tag=tag, rank=int(rank)))
            runner = self.by_name.setdefault(found.name, found)
            if not runner.exit:
                runner.is_watched = False
                self._started(runner, int(pid), int(started))
        self._has_work.set()

    def _start(self, order: pb.Order) -> None:
        runner = Runner(pb.RunnerName(tag=order.runner.tag, rank=order.runner.rank))
        self.by_name[runner.name] = runner
        gpus = {gpu_variable(os.environ): ",".join(order.gpus)}
        start = "start", runner.name, self.welcome.ticket.SerializeToString(), gpus
        self._starts[runner.name] = start
        if self._forker:
            wire.write(self._forker, *start)

    def _started(self, runner: Runner, pid: int, started: int) -> None:
        is_term_due = runner.kill_at < math.inf and not runner.process
        runner.process = processes.Process(pid, started, parent=0, is_dead=False)
        self._by_pid[pid] = runner
        if is_term_due:
            processes.send(runner.process, signal.SIGTERM)

    async def _keep_forker(self) -> None:
        while True:
            near, far = socket.socketpair()
            with far, self._folder.log.open("ab") as output:
                forker = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-m", "watchbill.runner.forker", str(far.fileno())),
                    *(self._folder.runners, _working_folder()),
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=(far.fileno(), self._folder.lock),
                    # Python imports from the folder that it starts in, and this one has no code.
                    cwd=self._folder.runners,
                    env=inheritable(os.environ),
                    start_new_session=True,
                )
            reader, self._forker = await asyncio.open_unix_connection(sock=near)
            try:
                with contextlib.suppress(ProcessLookupError):
                    resource.prlimit(forker.pid, resource.RLIMIT_NOFILE, self._file_limits)
                for start in self._starts.values():
                    wire.write(self._forker, *start)
                while message := await wire.read(reader):
                    self._on_forker(*message)
            finally:
                self._forker.close()
                self._forker = None
                await forker.wait()
            log.warning("The forker has ended; see %s. Starting another.", self._folder.log)
            self._adopt()
            self._answered.set()
            await asyncio.sleep(1)

    def _on_forker(self, *message: object) -> None:
        match message:
            case ("started", str(name), int(pid), int(started)):
                del self._starts[name]
                self._started(self.by_name[name], pid, started)
            case ("failed", str(name), str(why)):
                del self._starts[name]
                self._exited(self.by_name[name], why)
            case ("exited", int(pid), int(code)) if runner := self._by_pid.get(pid):
                runner.exit_code, runner.is_watched = exit_reasons.exit_code(code), False
                if code:
                    self._has_work.set()
                else:
                    self._exited(runner, "")
        self._answered.set()

    async def _sweep_forever(self) -> None:
        """Kills overdue runners, and finds the ends that the forker cannot vouch for."""
        while True:
            await self._has_work.wait()
            live = [one for one in self.by_name.values() if not one.exit]
            due = [one for one in live if not one.is_watched or one.kill_at < math.inf]
            if not due:
                self._has_work.clear()
                continue
            for runner in due:
                if runner.process and time.monotonic() > runner.kill_at:
                    processes.send(runner.process, signal.SIGKILL)
            self._clean_up([one for one in due if not one.is_watched and _is_dead(one)])
            await asyncio.sleep(_SWEEP_EVERY)

    def _clean_up(self, dead: list[Runner]) -> None:
        """Kills what dead runners have left. Each has exited once nothing of it is found."""
        if not dead:
            return
        by_mark = {mark_of(runner.name): runner for runner in dead}
        # Twice, since one pass misses a process that forks and exits while the pass is under way.
        left = {found for _ in range(2) for found in processes.marked(set(by_mark))}
        for _, process in left:
            processes.send(process, signal.SIGKILL)
        gone = by_mark.keys() - {mark for mark, _ in left}
        cgroups.remove_for_jobs(gone)
        for mark in gone:
            self._exited(by_mark[mark], self._output(by_mark[mark]))

    def _exited(self, runner: Runner, output: str) -> None:
        runner.exit = pb.Exit(runner=runner.id, exit_code=runner.exit_code, output=output)
        if runner.process and self._by_pid.get(runner.process.pid) is runner:
            del self._by_pid[runner.process.pid]
        self._drop(runner) if runner.name in self._forgotten else self.on_exit(runner.exit)

    def _drop(self, runner: Runner) -> None:
        del self.by_name[runner.name]
        for path in (self._file(runner), self._folder.runners / f"{runner.name}.pem"):
            with contextlib.suppress(OSError):
                path.unlink()
        self._forgotten.remove(runner.name)
        for order in () if self._forgotten else list(self.deferred.values()):
            self.obey(order)

    def _file(self, runner: Runner) -> Path:
        suffix = f".{runner.process.pid}.{runner.process.started}" if runner.process else ""
        return self._folder.runners / f"{runner.name}{suffix}"

    def _output(self, runner: Runner) -> str:
        with contextlib.suppress(OSError):
            return self._file(runner).read_bytes()[-_OUTPUT_BYTES:].decode(errors="replace")
        return ""


def _is_dead(runner: Runner) -> bool:
    assert runner.process
    now = processes.find(runner.process.pid)
    return not now or now.is_dead or now.started != runner.process.started


def _working_folder() -> str:
    with contextlib.suppress(FileNotFoundError):
        return os.getcwd()
    return "/"
