"""Passes signals on to a command, unless it has had them from whoever sent ours."""

import math
import time
from collections.abc import Iterable

_LAG = 0.2
"""Seconds that a sender may take to reach every process."""
_ALIKE = 2.0
"""Seconds within which two signals of one number count as one."""


class SignalRelay:
    def __init__(self) -> None:
        self._had_at: dict[int, float] = {}
        self._due_at: dict[int, float] = {}

    @property
    def timeout(self) -> float:
        """Returns the seconds until `take` has work to do."""
        return max(min(self._due_at.values(), default=math.inf) - time.monotonic(), 0)

    def note_delivered(self, numbers: Iterable[int]) -> None:
        self._had_at.update(dict.fromkeys(numbers, time.monotonic()))

    def add(self, number: int) -> None:
        self._due_at.setdefault(number, time.monotonic() + _LAG)

    def take(self) -> list[int]:
        """Returns the signals to send now."""
        now = time.monotonic()
        due = [number for number, at in self._due_at.items() if at <= now]
        for number in due:
            del self._due_at[number]
        fresh = [number for number in due if now - self._had_at.get(number, -math.inf) > _ALIKE]
        self.note_delivered(fresh)
        return fresh
