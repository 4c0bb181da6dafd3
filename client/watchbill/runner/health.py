"""Repeats an incarnation's health check, and counts its failures. The service acts on those."""

import math
import threading
import time
from collections.abc import Callable
from concurrent import futures

from watchbill._shared.addresses import Address
from watchbill.runner import readiness
from watchbill.runner.execs import Execs
from watchbill.runner.v1 import runner_pb2 as pb

_KEPT_OUTPUT = 200


class HealthMonitor:
    """Runs one check at a time. Only `wake` is called from another thread."""

    def __init__(
        self, assignment: pb.Assignment, address: Address, execs: Execs, wake: Callable[[], None]
    ) -> None:
        health = assignment.health
        self._check, self._address, self._execs, self._wake = health.check, address, execs, wake
        self._every = health.every.ToNanoseconds() / 1e9
        self._timeout = health.timeout.ToNanoseconds() / 1e9
        # Only the service knows when a program that registers itself has finished starting.
        self._counts_failures = assignment.ready != "self"
        self._began = time.monotonic()
        self._result: futures.Future[str | None] | None = None
        self._output, self._has_more = b"", False

    @property
    def deadline(self) -> float:
        """When `poll` is next due."""
        if not self._result:
            return self._began + self._every
        return self._began + self._timeout if self._check.startswith("exec:") else math.inf

    def sources(self) -> list[int]:
        return self._execs.sources()

    def poll(self, report: pb.Report) -> None:
        """Counts a finished check into the report, and begins the next if it is due."""
        self._execs.answer()
        if self._has_more:
            # One read a turn, so that a command that never stops writing cannot hold up the runner.
            self._has_more = False
            self._execs.on_message(pb.Exec(), self._on_output)
        if self._result and not self._result.done() and time.monotonic() >= self.deadline:
            self._execs.cancel_all()
            self._result.set_result(f"its command did not end within {self._timeout:g} s")
        if self._result and self._result.done():
            failure, self._result = self._result.result(), None
            self._counts_failures |= failure is None
            if self._counts_failures:
                report.failed_checks = report.failed_checks + 1 if failure else 0
                report.message = failure or ""
        if not self._result and time.monotonic() >= self.deadline:
            self._begin()

    def close(self) -> None:
        self._execs.cancel_all()

    def _begin(self) -> None:
        result: futures.Future[str | None] = futures.Future()
        result.add_done_callback(lambda _: self._wake())
        self._result, self._began, self._output = result, time.monotonic(), b""
        if self._check.startswith("exec:"):
            command = ["/bin/sh", "-c", self._check.removeprefix("exec:")]
            self._execs.on_message(pb.Exec(command=command), self._on_output)
        else:
            threading.Thread(target=self._probe, args=(result,), daemon=True).start()

    def _probe(self, result: "futures.Future[str | None]") -> None:
        result.set_result(readiness.probe(self._check, self._address, self._timeout))

    def _on_output(self, message: pb.AttachRequest) -> None:
        answer = message.exec_output
        self._output = (self._output + answer.data)[-_KEPT_OUTPUT:]
        self._has_more = not answer.HasField("exit_code")
        if self._result and not self._has_more:
            self._result.set_result(command_failure(answer.exit_code, self._output))


def command_failure(exit_code: int, output: bytes) -> str | None:
    """Says why an `exec:` check has failed, or returns None if it has passed."""
    said = " ".join(output[-_KEPT_OUTPUT:].decode(errors="replace").split())
    return f"its command exited with code {exit_code}{said and ': '}{said}" if exit_code else None
