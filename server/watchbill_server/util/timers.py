"""Measures how long conditions hold, leaving out the time in which etcd was away."""

_OUTAGE_ALLOWANCE = 30.0
"""Seconds that an outage takes off each timer, so that runners and clients can reconnect."""


class ConditionTimers:
    """Times conditions across the passes of a loop. One that a pass does not ask about restarts."""

    def __init__(self) -> None:
        self._now = self._step = self._lost = 0.0
        self._before: dict[object, float] = {}
        self._elapsed: dict[object, float] = {}

    def start_pass(self, now: float, healthy_since: float) -> None:
        """Advances the timers. None counts an outage, even one that was slept through."""
        had_outage = healthy_since > self._now
        self._step = 0 if had_outage else now - self._now
        self._lost = _OUTAGE_ALLOWANCE if had_outage else 0
        self._now, self._before, self._elapsed = now, self._elapsed, {}

    def elapsed(self, *condition: object, paused: bool = False) -> float:
        """Returns how long the condition has held, less the passes in which it was `paused`."""
        before = self._before.get(condition)
        total = 0 if before is None else before + (0 if paused else self._step) - self._lost
        return self._elapsed.setdefault(condition, max(total, 0))

    def since(self, *condition: object) -> float:
        return self._now - self.elapsed(*condition)
