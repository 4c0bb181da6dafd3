"""Times an incarnation's drain: its time out of the ready lists, before it gets TERM."""

import math
import time

from watchbill.runner.v1 import runner_pb2 as pb


class Drain:
    """All times are by the monotonic clock. `end` is that of the job, or infinity."""

    def __init__(self, assignment: pb.Assignment) -> None:
        self._seconds = assignment.drain.ToNanoseconds() / 1e9
        self._started_at = time.monotonic()
        self._over_at: float | None = None

    def due_at(self, end: float) -> float:
        """Returns when it must begin, to be over by the end. That leaves half the time to serve."""
        return math.inf if self._over_at else self._begins_at(end)

    def call_off(self, end: float) -> bool:
        """Ends it if the job's end has moved away since it began, and returns whether it did."""
        if is_early := bool(self._over_at) and time.monotonic() < self._begins_at(end):
            self._over_at = None
        return is_early

    def begin(self) -> float:
        """Begins it unless it has begun, and returns when it is over."""
        self._over_at = self._over_at or time.monotonic() + self._seconds
        return self._over_at

    def _begins_at(self, end: float) -> float:
        return max(end - self._seconds, (self._started_at + end) / 2) if self._seconds else math.inf
