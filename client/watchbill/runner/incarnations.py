"""Runs each assigned incarnation once, after the one before has ended, and keeps its report."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from watchbill._shared.addresses import Address
from watchbill._shared.placeholders import fill_placeholders
from watchbill.runner import exit_reasons, readiness
from watchbill.runner.connection import ServiceConnection
from watchbill.runner.drain import Drain
from watchbill.runner.execs import Execs
from watchbill.runner.health import HealthMonitor
from watchbill.runner.launch_spec import Preparer, log_path, placeholders_of, stop_grace
from watchbill.runner.log.node_log import NodeLog
from watchbill.runner.network import PortInUseError
from watchbill.runner.process.shim import ShimClient
from watchbill.runner.process.spawn import StartError
from watchbill.runner.setup_script import SetupScript
from watchbill.runner.usage import Meter
from watchbill.runner.v1 import runner_pb2 as pb

_SETTLE_SECONDS = 0.5
"""How long a command with no check must last, so that one that fails at once is never ready."""


class Probed(NamedTuple):
    run: "_Run"
    failure: str | None


class _Run:
    """Tracks an incarnation that has been sent to the shim, and has not ended."""

    def __init__(self, assignment: pb.Assignment, address: Address, warn_signal: int) -> None:
        self.assignment, self.address, self.warn_signal = assignment, address, warn_signal
        self.walltime = assignment.walltime.ToNanoseconds() / 1e9
        self.deadline = time.monotonic() + self.walltime if self.walltime else None
        self.stop_reason: exit_reasons.ExitReason | None = None
        """Why we are stopping it, if we are."""
        self.grace: float | None = None
        self.term_at = math.inf
        """When its TERM is due, while that waits for its drain."""
        self.settles_at = math.inf
        """When it counts as ready, if it has no check."""
        self.is_over = threading.Event()
        self.setup = SetupScript(assignment)
        self.has_begun = False
        """Whether its command has begun, and with it the readiness check."""
        self.health: HealthMonitor | None = None
        self.drain = Drain(assignment)

    def end_checks(self) -> None:
        self.is_over.set()
        if self.health:
            self.health.close()
            self.health = None


class Incarnations:
    def __init__(
        self,
        shim: ShimClient,
        preparer: Preparer,
        connection: ServiceConnection,
        log: NodeLog,
        deliver: Callable[[Probed], None],
        wake: Callable[[], None],
    ) -> None:
        self._shim, self._preparer, self._connection = shim, preparer, connection
        self._log, self._deliver, self._wake = log, deliver, wake
        self._run: _Run | None = None
        self._meter: Meter | None = None
        self._next: pb.Assignment | None = None
        self._newest: int | None = None
        self.was_warned = False
        """Whether the latest incarnation has been told that its time is nearly up."""
        self.report = pb.Report()
        """The latest incarnation's report, without its log."""

    @property
    def is_running(self) -> bool:
        return self._run is not None

    @property
    def was_assigned(self) -> bool:
        return self._newest is not None

    @property
    def deadline(self) -> float | None:
        if (run := self._run) is None:
            return None
        checks_at = run.health.deadline if run.health else math.inf
        drains_at = run.drain.due_at(self._end_of(run))
        steps = drains_at, self._warning_due_at(run), run.term_at, checks_at, run.settles_at
        samples_at = self._meter.due_at if self._meter and self.report.pid else math.inf
        return min(run.deadline or math.inf, samples_at, *steps)

    def sources(self) -> tuple[int, ...]:
        if (run := self._run) is None:
            return ()
        return (*run.setup.pipe[:1], *(run.health.sources() if run.health else ()))

    def usage(self) -> pb.Usage:
        return self._meter.latest() if self._meter else pb.Usage()

    def fill(self, command: list[str]) -> list[str] | None:
        """Replaces an exec's placeholders. Returns None unless an incarnation is running."""
        if self._run is None or self._run.stop_reason:
            return None
        return fill_placeholders(command, placeholders_of(self._run.assignment, self._run.address))

    def assign(self, assignment: pb.Assignment) -> None:
        """Starts a newer incarnation once the running one has stopped, or stops the running one."""
        if self._newest is None:
            self._log.skip_to(assignment.log_start)
        if self._newest is None or assignment.incarnation > self._newest:
            self._newest, self._next = assignment.incarnation, assignment
        elif not assignment.stop:
            return
        elif self._next:
            self._next.stop = True
        self._stop(exit_reasons.STOPPED, stop_grace(assignment), drains=True)
        self._advance()

    def shut_down(self, reason: exit_reasons.ExitReason) -> None:
        """Stops what runs. What was to follow it is reported as ended, without being started."""
        if self._run and self._next and not self._next.stop:
            self._next.stop, self._run.stop_reason = True, reason
        self._stop(reason)

    def pass_on(self, number: int) -> None:
        """Signals the command. Its setup would die of that, and has nothing to save."""
        if self._run and self._run.has_begun:
            self._shim.signal_command(number)

    def enforce_walltime(self) -> None:
        if self._run and time.monotonic() >= self._warning_due_at(self._run):
            self.was_warned = True
            self.pass_on(self._run.warn_signal)
        if self._run and self._run.deadline and time.monotonic() >= self._run.deadline:
            self._stop(exit_reasons.walltime_exceeded(self._run.walltime))

    def poll_serving(self) -> None:
        """Takes the next steps of the meter, of the checks and of the drain."""
        if (run := self._run) is None:
            return
        if self._meter and self.report.pid:
            self._meter.poll()
        if time.monotonic() >= run.settles_at:
            run.settles_at = math.inf
            self.on_probe(Probed(run, None))
        if run.health:
            run.health.poll(self.report)
        if not run.stop_reason and run.drain.call_off(self._end_of(run)):
            self.report.draining = False
        if time.monotonic() >= run.drain.due_at(self._end_of(run)):
            run.drain.begin()
            self.report.draining = True
        if time.monotonic() >= run.term_at:
            run.term_at = math.inf
            self._shim.stop(run.grace)

    def on_shim(self, answer: Any) -> None:
        """Updates the report from the shim's message. None means that shim and tree were killed."""
        if (run := self._run) is None:
            return
        match answer:
            case ("started", pid):
                self.report.phase, self.report.pid = pb.PHASE_STARTED, pid
                self.poll_setup()
            case ("used", cpu_seconds, largest_bytes) if self._meter:
                self._meter.reaped = cpu_seconds, largest_bytes
            case ("failed", message, exit_code):
                self._ended(exit_reasons.ExitReason("start_failed", message), exit_code)
            case ("ended", returncode, was_stopped, out_of_memory):
                self.poll_setup()
                reason = exit_reasons.from_returncode(
                    returncode,
                    out_of_memory=out_of_memory,
                    memory_limit_bytes=run.assignment.memory_limit_bytes,
                )
                if reason.reason == "exited" and not run.setup.is_over:
                    reason = exit_reasons.setup_failed(run.setup.line, returncode)
                if self.was_warned and returncode:
                    reason = exit_reasons.after_warning(reason)
                # A scheduler signals the command as well as us, and may get there first.
                if run.stop_reason and (
                    was_stopped or returncode < 0 or run.stop_reason.reason == "terminated"
                ):
                    reason = run.stop_reason
                self._ended(reason, exit_reasons.exit_code(returncode))
            case None:
                if self._next:
                    self._next.stop = True
                self._ended(exit_reasons.terminated("its runner's shim process was killed"), 137)

    def poll_setup(self) -> None:
        if (run := self._run) is None:
            return
        run.setup.poll()
        if run.has_begun or not self.report.pid:
            return
        self.report.steps = run.setup.steps
        if run.setup.is_over:
            self._await_ready(run)
        else:
            self.report.message = f"running {run.setup.line}"

    def on_probe(self, probed: Probed) -> None:
        run = self._run
        if run is None or run.stop_reason or run is not probed.run:
            return
        if probed.failure is None:
            self.report.phase, self.report.was_ready, self.report.message = pb.PHASE_READY, True, ""
            self._watch_health(run)
        else:
            awaited = readiness.awaited(run.assignment.ready, run.address)
            self.report.message = f"{awaited} (last try: {probed.failure})"

    def _stop(
        self, reason: exit_reasons.ExitReason, grace: float | None = None, *, drains: bool = False
    ) -> None:
        """Has the command stopped, after its drain if `drains`. Otherwise a drain is cut short."""
        if (run := self._run) is None:
            return
        if not run.stop_reason:
            may_be_listed = self.report.was_ready or run.assignment.ready == "self"
            drained_at = run.drain.begin() if drains and may_be_listed else 0
            run.term_at, run.grace = min(drained_at, run.deadline or math.inf), grace
            run.stop_reason, run.deadline = reason, None
            run.end_checks()
            self.report.draining = run.assignment.HasField("drain") or bool(
                run.assignment.health.check
            )
        elif not drains and run.term_at < math.inf:
            run.term_at = 0
        self.poll_serving()

    def _end_of(self, run: _Run) -> float:
        return min(run.deadline or math.inf, self._preparer.job_end.at)

    def _warning_due_at(self, run: _Run) -> float:
        if not (run.warn_signal and run.has_begun) or self.was_warned or run.stop_reason:
            return math.inf
        return self._end_of(run) - run.assignment.warn_before.ToNanoseconds() / 1e9

    def _watch_health(self, run: _Run) -> None:
        if run.assignment.HasField("health") and not run.stop_reason:
            execs = Execs(self._shim, self.fill)
            run.health = HealthMonitor(run.assignment, run.address, execs, self._wake)

    def _advance(self, last_reason: exit_reasons.ExitReason = exit_reasons.STOPPED) -> None:
        """Starts the next incarnation, if there is one and nothing runs."""
        if self._run or not self._next:
            return
        assignment, self._next = self._next, None
        self.report = pb.Report(node_id=assignment.node_id, incarnation=assignment.incarnation)
        self.was_warned = False
        if assignment.stop:
            self._ended(last_reason if last_reason.reason == "terminated" else exit_reasons.STOPPED)
            return
        walltime = assignment.walltime.ToNanoseconds() / 1e9 or math.inf
        deadline = min(time.monotonic() + walltime, self._preparer.job_end.at)
        try:
            address = self._preparer.address(assignment, self._connection.server)
            self.report.address = str(address)
            launch = self._preparer.launch(
                assignment, address, self._connection.live_servers(), deadline
            )
            self._log.open(assignment, log_path(assignment, address, launch.cwd))
        except PortInUseError as error:
            self._ended(exit_reasons.ExitReason("port_in_use", str(error)))
            return
        except StartError as error:
            self._ended(exit_reasons.ExitReason("start_failed", str(error)), error.exit_code)
            return
        self._run = _Run(assignment, address, launch.warn_signal)
        self._meter = Meter(self._shim.pid, assignment.incarnation)
        self._shim.start(launch, *self._run.setup.pipe[1:])

    def _await_ready(self, run: _Run) -> None:
        run.has_begun, self.report.message = True, ""
        check = run.assignment.ready or "started"
        if check == "started":
            run.settles_at = time.monotonic() + _SETTLE_SECONDS
            return
        self.report.message = readiness.awaited(check, run.address)
        if check != "self":
            threading.Thread(target=self._probe_until_ready, args=(run, check), daemon=True).start()
        else:
            self._watch_health(run)

    def _probe_until_ready(self, run: _Run, check: str) -> None:
        began = time.monotonic()
        # Each change of message is a write to etcd, so they come ever more rarely.
        reported, quiet_until = None, 1.0
        while failure := readiness.probe(check, run.address):
            waited = time.monotonic() - began
            if failure != reported and waited >= quiet_until:
                reported, quiet_until = failure, min(waited * 2, waited + 60)
                self._deliver(Probed(run, failure))
            if run.is_over.wait(readiness.pause_after(waited)):
                return
        self._deliver(Probed(run, None))

    def _ended(self, reason: exit_reasons.ExitReason, exit_code: int | None = None) -> None:
        report, run, self._run = self.report, self._run, None
        self._log.close()
        if run:
            run.end_checks()
            run.setup.close()
            # With no check to pass, a command that has run at all has not ended too soon.
            report.was_ready |= run.has_begun and run.assignment.ready in ("", "started")
        meter, self._meter = self._meter, None
        if meter and report.pid:
            report.usage.CopyFrom(meter.total())
        report.phase, report.reason, report.message = pb.PHASE_ENDED, *reason
        if exit_code is not None:
            report.exit_code = exit_code
        self._advance(reason)
        if not self._run:
            # A later job of the same node may want the port before this one has exited.
            self._preparer.ports.release()
