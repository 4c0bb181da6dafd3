"""Tracks this replica's failing background loops, for its log, `status` and metrics."""

import logging
import time
from dataclasses import dataclass

from watchbill_server.telemetry import metrics

log = logging.getLogger(__name__)

_LIFETIME = 10.0
"""Seconds that a problem stands unless it is reported again. A step that works may never return."""
_LOG_EVERY = 300.0
_LONGEST_MESSAGE = 1500


@dataclass
class _Problem:
    message: str
    logged_at: float
    expires_at: float


_problems: dict[str, _Problem] = {}


def report(loop: str, message: str, next_in: float = 0) -> None:
    """Notes that a loop keeps failing, and should fail again in `next_in` seconds if it does.

    Its message changes only when it is logged again.
    """
    now = time.monotonic()
    problem = _standing().get(loop)
    if problem and now < problem.logged_at + _LOG_EVERY:
        problem.expires_at = now + next_in + _LIFETIME
        return
    message = message[:_LONGEST_MESSAGE]
    # An outage of etcd stops every loop with the same message.
    if problem or all(one.message != message for one in _standing().values()):
        log.warning("%s", _sentence([loop], message))
    _problems[loop] = _Problem(message, now, now + next_in + _LIFETIME)
    metrics.LOOP_FAILING.labels(loop).set_function(lambda: loop in _standing())


def clear(loop: str) -> None:
    """Notes that a loop has worked."""
    if _problems.pop(loop, None):
        log.info("The loop %r works again.", loop)


def current() -> list[str]:
    """Returns one warning for each cause of failure."""
    loops: dict[str, list[str]] = {}
    for loop, problem in sorted(_standing().items()):
        loops.setdefault(problem.message, []).append(loop)
    return [_sentence(names, message) for message, names in loops.items()]


def _standing() -> dict[str, _Problem]:
    now = time.monotonic()
    return {loop: problem for loop, problem in _problems.items() if now < problem.expires_at}


def _sentence(loops: list[str], message: str) -> str:
    return f"Background work keeps failing ({', '.join(loops)}). {message}"
