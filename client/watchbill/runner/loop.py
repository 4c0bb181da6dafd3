"""Runs the runner's event loop. Other threads only queue messages, so its state needs no lock."""

import collections
import math
import select
import time
from collections.abc import Callable
from typing import NamedTuple

from watchbill.runner import exit_reasons, final_report
from watchbill.runner.connection import Received, ServiceConnection, StreamEnded
from watchbill.runner.execs import Execs
from watchbill.runner.incarnations import Incarnations, Probed
from watchbill.runner.launch_spec import Preparer
from watchbill.runner.log.node_log import NodeLog
from watchbill.runner.process import signals
from watchbill.runner.process.shim import ShimClient
from watchbill.runner.v1 import runner_pb2 as pb

_GIVE_UP_DEFAULT = 24 * 3600.0
_TAIL_INTERVAL = 1.0
_SIGNAL_LAG = 0.2
_WRITE_RETRY = 5.0
_RUNNING_TAIL = 2**11
_ENDED_TAIL = 2**16
_LAST_WRITES = 10.0
"""Seconds for which a job that has ended is kept for a slow disk."""


class _Reader(NamedTuple):
    request: pb.ReadLog
    reply: Callable[[pb.AttachRequest], None]
    deadline: float


def has_scheduler(ticket: pb.Ticket) -> bool:
    """Whether a scheduler runs the job. Release 0.1.0 shows that only by naming no client file."""
    return ticket.has_scheduler if ticket.HasField("has_scheduler") else not ticket.client_file


class Loop:
    def __init__(
        self,
        ticket: pb.Ticket,
        hello: pb.Hello,
        shim: ShimClient,
        preparer: Preparer,
        signal_pipe: signals.SignalPipe,
        why_signalled: Callable[[], str],
        connect: type[ServiceConnection] = ServiceConnection,
    ) -> None:
        self._shim, self._signals, self._why_signalled = shim, signal_pipe, why_signalled
        self._report_prefix = ticket.report_prefix
        self._give_up_ended = ticket.give_up_ended.ToNanoseconds() / 1e9 or math.inf
        self._give_up_unclaimed = ticket.give_up_unclaimed.ToNanoseconds() / 1e9 or math.inf
        self._give_up_after = ticket.give_up_after.ToNanoseconds() / 1e9 or _GIVE_UP_DEFAULT
        self._give_up_unassigned = ticket.give_up_unassigned.ToNanoseconds() / 1e9 or math.inf
        self._inbox: collections.deque[Received | StreamEnded | Probed] = collections.deque()
        self._sources = [signal_pipe.fileno(), shim.ipc.fileno(), shim.output]
        self._ticket, self._preparer = ticket, preparer
        self._readers: list[_Reader] = []
        self._reported_at = self._tail_due = self._write_due = 0.0
        self._keeps_job = False
        self._is_reported = False
        """Whether the service has the last report, or will find it in the shared folder."""
        self._exit_code: int | None = None
        self._wants_dismissal = True
        self._has_scheduler = has_scheduler(ticket)
        self._job_end = preparer.job_end
        self._connection = connect(ticket, hello, self._job_end, self._deliver)
        self._execs = Execs(shim, lambda command: self._incarnations.fill(command))
        self._begin_node()

    def _begin_node(self) -> None:
        self._log, self._reported = NodeLog(self._ticket), pb.Report()
        self._start_due = math.inf
        wake = self._signals.wake
        self._incarnations = Incarnations(
            self._shim, self._preparer, self._connection, self._log, self._deliver, wake
        )

    def _move_on(self, node_id: str) -> None:
        """Forgets a node that has ended. The message may be repeated after the next has begun."""
        last = self._incarnations.report
        if last.phase == pb.PHASE_ENDED and last.node_id != node_id:
            self._readers = [reader._replace(deadline=0) for reader in self._readers]
            self._answer_readers()
            self._preparer.ports.port = 0  # Or it would have the last one's address.
            self._begin_node()
            # Or a restored store would take the last node for one that has yet to start.
            self._connection.report(pb.Report(node_id=node_id))

    def run(self) -> int:
        """Handles events until the job ends, and returns the runner's exit code."""
        while self._exit_code is None or self._incarnations.is_running:
            self._step(math.inf)
        # A service that is already unreachable gets less time for the last report.
        deadline = time.monotonic() + (2.0 if self._connection.disconnected_at is None else 0.5)
        while self._wants_dismissal and time.monotonic() < deadline:
            self._step(deadline)
        if self._incarnations.was_assigned and not self._is_reported:
            self._write_final_report()
        self._log.close(_LAST_WRITES)
        return self._exit_code

    def _deliver(self, message: Received | StreamEnded | Probed) -> None:
        self._inbox.append(message)
        self._signals.wake()

    def _step(self, deadline: float) -> None:
        timeout = max(min(deadline, self._next_deadline()) - time.monotonic(), 0)
        sources = [*self._sources, *self._incarnations.sources(), *self._execs.sources()]
        readable, _, _ = select.select(sources, [], [], min(timeout, 3600))
        self._on_signals()
        while self._inbox:
            match self._inbox.popleft():
                case Received(response, reply):
                    self._on_service(response, reply)
                case StreamEnded():
                    self._execs.cancel_all()
                case Probed() as probed:
                    self._incarnations.on_probe(probed)
        self._incarnations.poll_setup()
        if self._shim.output in readable:
            self._log.take(self._shim.output)
        if self._shim.ipc.fileno() in readable:
            self._on_shim()
        self._incarnations.enforce_walltime()
        self._incarnations.poll_serving()
        self._answer_readers()
        self._execs.answer()
        self._report()
        now = time.monotonic()
        if now >= self._free_job_at():
            self._free_job()
        if now >= self._give_up_at():
            self._wants_dismissal = False
            self._shut_down(1, self._unreachable(self._give_up_timeout()))

    def _next_deadline(self) -> float:
        has_started = self._incarnations.report.phase == pb.PHASE_STARTED
        has_new_output = self._reported.phase and self._reported.log_end != self._log.end
        return min(
            self._give_up_at(),
            self._free_job_at(),
            self._start_due if has_started and not self._reported.phase else math.inf,
            self._incarnations.deadline or math.inf,
            self._tail_due if has_new_output and self._incarnations.report.phase else math.inf,
            *(reader.deadline for reader in self._readers),
        )

    def _give_up_timeout(self) -> float:
        if self._incarnations.was_assigned:
            return self._give_up_after
        return min(self._give_up_after, self._give_up_unassigned)

    def _give_up_at(self) -> float:
        """Returns the earliest time at which the runner may exit for want of the service."""
        if self._exit_code is not None:
            return math.inf
        return (self._connection.disconnected_at or time.monotonic()) + self._give_up_timeout()

    def _free_job_timeout(self) -> float:
        """Returns how long a job that has nothing to run is kept for want of the service."""
        if not self._connection.server:
            return min(self._give_up_unclaimed, self._give_up_timeout())
        has_ended = self._reported.phase == pb.PHASE_ENDED and not self._incarnations.is_running
        return self._give_up_ended if has_ended and not self._keeps_job else math.inf

    def _free_job_at(self) -> float:
        if self._exit_code is not None or not self._report_prefix:
            return math.inf
        since = self._connection.disconnected_at or time.monotonic()
        return max(since + self._free_job_timeout(), self._write_due)

    def _free_job(self) -> None:
        """Exits once the report is in the shared folder. While the disk is full, the job stays."""
        has_run, report = self._incarnations.was_assigned, self._reported
        if not self._write_final_report("" if has_run else self._connection.last_error):
            self._write_due = time.monotonic() + _WRITE_RETRY
            return
        self._is_reported, self._wants_dismissal = True, False
        if not has_run:
            self._shut_down(1, self._unreachable(self._free_job_timeout()))
        else:
            # A runner's failure ends the whole job, which frees the other ranks of a set.
            has_failed = exit_reasons.is_failure(report.reason, report.exit_code)
            has_failed &= not self._incarnations.was_warned  # The others have yet to save.
            self._shut_down(int(has_failed), f"{report.message}, and the service is away")

    def _write_final_report(self, unanswered: str = "") -> bool:
        final = pb.FinalReport(
            hello=self._connection.hello(), reported_at=self._reported_at, unanswered=unanswered
        )
        return final_report.write(self._report_prefix, final)

    def _unreachable(self, seconds: float) -> str:
        return (
            f"its runner could not reach the service for {seconds:g} s "
            f"({self._connection.last_error}); check that this host can reach that address"
        )

    def _shut_down(self, exit_code: int, cause: str) -> None:
        if self._exit_code is not None:
            return
        self._exit_code = exit_code
        self._wants_dismissal &= self._incarnations.was_assigned
        self._incarnations.shut_down(exit_reasons.terminated(cause))
        # A launcher that has given the cause has announced it too.
        if exit_code and cause != self._why_signalled():
            exit_reasons.announce(cause)
        if self._incarnations.is_running and not self._is_reported:
            # The scheduler may kill us before the command has ended.
            self._write_final_report()

    def _on_service(
        self, response: pb.AttachResponse, reply: Callable[[pb.AttachRequest], None]
    ) -> None:
        match response.WhichOneof("content"):
            case "assignment" if self._exit_code is None:
                self._keeps_job = response.assignment.keep_job
                self._incarnations.assign(response.assignment)
            case "next_node":
                self._move_on(response.next_node)
            case "time_left":
                self._job_end.set_time_left(response.time_left.ToMilliseconds() / 1000)
            case "dismissal":
                self._is_reported, self._wants_dismissal = True, False
                self._shut_down(0, f"its runner was dismissed: {response.dismissal.message}")
            case "read_log":
                wait = response.read_log.wait.ToNanoseconds() / 1e9
                self._readers.append(_Reader(response.read_log, reply, time.monotonic() + wait))
            case "read_usage":
                usage = self._incarnations.usage()
                usage.id = response.read_usage.id
                reply(pb.AttachRequest(usage=usage))
            case "exec":
                self._execs.on_message(response.exec, reply)

    def _on_signals(self) -> None:
        for number in self._signals.take():
            if number in signals.WARNINGS:
                self._incarnations.pass_on(number)
                continue
            cause = (
                self._why_signalled() or f"its runner received {exit_reasons.signal_name(number)}"
            )
            self._shut_down(128 + number, cause)

    def _await_signal(self) -> None:
        """Waits briefly for the runner's own signal: a scheduler may signal the command first."""
        deadline = time.monotonic() + _SIGNAL_LAG
        while self._exit_code is None and (seconds := deadline - time.monotonic()) > 0:
            select.select([self._signals.fileno()], [], [], seconds)
            self._on_signals()
        self._signals.wake()  # A message's wake-up may have been taken too.

    def _on_shim(self) -> None:
        answer = self._shim.ipc.receive()
        match answer:
            case ("ended", _, False, _) if self._has_scheduler:
                self._await_signal()
        if answer is None:
            self._shut_down(1, "its runner's shim process was killed")
            self._shim.close()
            self._sources = [self._signals.fileno()]
        # All that an ended tree wrote is in the pipe, and belongs in its last report.
        self._log.take(self._shim.output)
        self._incarnations.on_shim(answer)

    def _answer_readers(self) -> None:
        readers, self._readers = self._readers, []
        has_ended = self._incarnations.report.phase == pb.PHASE_ENDED
        just_ended = has_ended and self._reported.phase != pb.PHASE_ENDED
        for reader in readers:
            offset, data = self._log.read(reader.request.offset)
            if data or just_ended or time.monotonic() >= reader.deadline:
                chunk = pb.LogChunk(
                    id=reader.request.id, offset=offset, data=data, end=self._log.end
                )
                reader.reply(pb.AttachRequest(log_chunk=chunk))
            else:
                self._readers.append(reader)

    def _report(self) -> None:
        """Sends the report if it has changed. New output alone is sent at most once a second."""
        current, last = self._incarnations.report, self._reported
        if not current.phase:
            return
        self._start_due = min(self._start_due, time.monotonic() + self._connection.START_WAITS)
        if (
            current.phase == pb.PHASE_STARTED
            and not last.phase
            and time.monotonic() < self._start_due
        ):
            return
        report = pb.Report(log=last.log, log_end=last.log_end)
        report.MergeFrom(current)
        is_due = last.log_end != self._log.end and time.monotonic() >= self._tail_due
        if report == last and not is_due:
            return
        report.log = self._log.tail(
            _ENDED_TAIL if current.phase == pb.PHASE_ENDED else _RUNNING_TAIL
        )
        report.log_end = self._log.end
        if report.phase != last.phase:
            self._reported_at = time.time()
        self._reported, self._tail_due = report, time.monotonic() + _TAIL_INTERVAL
        self._connection.report(report)
