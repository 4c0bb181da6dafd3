"""Runs each assigned incarnation once, after the one before has ended, and keeps its report."""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from watchbill._shared.addresses import Address
from watchbill._shared.placeholders import fill_placeholders
from watchbill.runner import exit_reasons, readiness
from watchbill.runner.connection import ServiceConnection
from watchbill.runner.launch_spec import Preparer, placeholders_of, stop_grace
from watchbill.runner.log_buffer import LogBuffer
from watchbill.runner.process.shim import ShimClient
from watchbill.runner.process.spawn import StartError
from watchbill.runner.setup_script import SetupScript
from watchbill.runner.v1 import runner_pb2 as pb

_SETTLE_SECONDS = 0.5
"""How long a command with no check must last, so that one that fails at once is never ready."""


class Probed(NamedTuple):
    incarnation: int
    obstacle: str | None


class _Run:
    """An incarnation that has been handed to the keeper, and has not ended."""

    def __init__(self, assignment: pb.Assignment, address: Address) -> None:
        self.assignment, self.address = assignment, address
        self.walltime = assignment.walltime.ToNanoseconds() / 1e9
        self.deadline = time.monotonic() + self.walltime if self.walltime else None
        self.ending: exit_reasons.ExitReason | None = None
        """Why we are stopping it, if we are."""
        self.is_over = threading.Event()
        self.prelude = SetupScript(assignment)
        self.is_awaited = False
        """Whether its command has begun, and with it the readiness check."""


class Incarnations:
    def __init__(
        self,
        keeper: ShimClient,
        preparer: Preparer,
        link: ServiceConnection,
        log: LogBuffer,
        deliver: Callable[[Probed], None],
    ) -> None:
        self._keeper, self._preparer, self._link = keeper, preparer, link
        self._log, self._deliver = log, deliver
        self._run: _Run | None = None
        self._next: pb.Assignment | None = None
        self._newest: int | None = None
        self.report = pb.Report()
        """Without its log."""

    @property
    def is_running(self) -> bool:
        return self._run is not None

    @property
    def was_assigned(self) -> bool:
        return self._newest is not None

    @property
    def deadline(self) -> float | None:
        return self._run.deadline if self._run else None

    def sources(self) -> tuple[int, ...]:
        return self._run.prelude.pipe[:1] if self._run else ()

    def fill(self, command: list[str]) -> list[str] | None:
        """Replaces a further command's placeholders. None unless an incarnation is running."""
        if self._run is None or self._run.ending:
            return None
        return fill_placeholders(command, placeholders_of(self._run.assignment, self._run.address))

    def assign(self, assignment: pb.Assignment) -> None:
        if self._newest is None:
            self._log.end = assignment.log_start
        if self._newest is None or assignment.incarnation > self._newest:
            self._newest, self._next = assignment.incarnation, assignment
        elif not assignment.stop:
            return
        elif self._next:
            self._next.stop = True
        self._stop(exit_reasons.STOPPED, stop_grace(assignment))
        self._advance()

    def shut_down(self, ending: exit_reasons.ExitReason) -> None:
        """Stops what runs. What was to follow it is reported as ended, without being started."""
        if self._run and self._next and not self._next.stop:
            self._next.stop, self._run.ending = True, ending
        self._stop(ending)

    def enforce_walltime(self) -> None:
        if self._run and self._run.deadline and time.monotonic() >= self._run.deadline:
            self._stop(exit_reasons.out_of_time(self._run.walltime))

    def hear_keeper(self, answer: Any) -> None:
        """None means that the keeper has died, and that the tree has been killed."""
        if (run := self._run) is None:
            return
        match answer:
            case ("started", pid):
                self.report.phase, self.report.pid = pb.PHASE_STARTED, pid
                self.hear_steps()
            case ("failed", message, exit_code):
                self._ended(exit_reasons.ExitReason("start_failed", message), exit_code)
            case ("ended", returncode, was_stopped, out_of_memory):
                self.hear_steps()
                ending = exit_reasons.of_itself(
                    returncode,
                    out_of_memory=out_of_memory,
                    memory_limit_bytes=run.assignment.memory_limit_bytes,
                )
                if ending.reason == "exited" and not run.prelude.is_over:
                    ending = exit_reasons.in_prelude(run.prelude.line, returncode)
                # A scheduler signals the command as well as us, and may get there first.
                if run.ending and (
                    was_stopped or returncode < 0 or run.ending.reason == "terminated"
                ):
                    ending = run.ending
                self._ended(ending, exit_reasons.exit_code(returncode))
            case None:
                if self._next:
                    self._next.stop = True
                self._ended(exit_reasons.terminated("its runner's keeper process was killed"), 137)

    def hear_steps(self) -> None:
        if (run := self._run) is None:
            return
        run.prelude.hear()
        if run.is_awaited or not self.report.pid:
            return
        self.report.steps = run.prelude.steps
        if run.prelude.is_over:
            self._await_ready(run)
        else:
            self.report.message = f"running {run.prelude.line}"

    def hear_probe(self, probed: Probed) -> None:
        run = self._run
        if run is None or run.ending or run.assignment.incarnation != probed.incarnation:
            return
        if probed.obstacle is None:
            self.report.phase, self.report.was_ready, self.report.message = pb.PHASE_READY, True, ""
        else:
            awaited = readiness.awaited(run.assignment.ready, run.address)
            self.report.message = f"{awaited} (last try: {probed.obstacle})"

    def _stop(self, ending: exit_reasons.ExitReason, grace: float | None = None) -> None:
        if self._run and not self._run.ending:
            self._run.ending, self._run.deadline = ending, None
            self._run.is_over.set()
            self._keeper.stop(grace)

    def _advance(self, last_ending: exit_reasons.ExitReason = exit_reasons.STOPPED) -> None:
        if self._run or not self._next:
            return
        assignment, self._next = self._next, None
        self.report = pb.Report(incarnation=assignment.incarnation)
        if assignment.stop:
            self._ended(last_ending if last_ending.reason == "terminated" else exit_reasons.STOPPED)
            return
        try:
            address = self._preparer.address(assignment, self._link.server)
            self.report.address = str(address)
            launch = self._preparer.launch(assignment, address, self._link.live_servers())
        except StartError as error:
            self._ended(exit_reasons.ExitReason("start_failed", str(error)), error.exit_code)
            return
        self._run = _Run(assignment, address)
        self._keeper.start(launch, *self._run.prelude.pipe[1:])

    def _await_ready(self, run: _Run) -> None:
        run.is_awaited, self.report.message = True, ""
        check = run.assignment.ready or "started"
        if check == "started":
            threading.Thread(target=self._settle, args=(run,), daemon=True).start()
            return
        self.report.message = readiness.awaited(check, run.address)
        if check != "self":
            threading.Thread(target=self._probe_until_ready, args=(run,), daemon=True).start()

    def _settle(self, run: _Run) -> None:
        if not run.is_over.wait(_SETTLE_SECONDS):
            self._deliver(Probed(run.assignment.incarnation, None))

    def _probe_until_ready(self, run: _Run) -> None:
        began = time.monotonic()
        # Each change of message is a write to etcd, so they come ever more rarely.
        told, quiet_until = None, 1.0
        while obstacle := readiness.probe(run.assignment.ready, run.address):
            waited = time.monotonic() - began
            if obstacle != told and waited >= quiet_until:
                told, quiet_until = obstacle, min(waited * 2, waited + 60)
                self._deliver(Probed(run.assignment.incarnation, obstacle))
            if run.is_over.wait(readiness.pause_after(waited)):
                return
        self._deliver(Probed(run.assignment.incarnation, None))

    def _ended(self, ending: exit_reasons.ExitReason, exit_code: int | None = None) -> None:
        report, run, self._run = self.report, self._run, None
        if run:
            run.is_over.set()
            run.prelude.close()
            # With no check to pass, a command that has run at all has not ended too soon.
            report.was_ready |= run.is_awaited and run.assignment.ready in ("", "started")
        report.phase, report.reason, report.message = pb.PHASE_ENDED, *ending
        if exit_code is not None:
            report.exit_code = exit_code
        self._advance(ending)
        if not self._run:
            # A later job of the same node may want the port before this one has exited.
            self._preparer.ports.release()
