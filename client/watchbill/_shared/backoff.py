"""Computes the delays of exponential backoff, for the client, the runner and the server."""

# Keeps the power within a float, however long the failures go on.
_MOST_DOUBLINGS = 64


def backoff_delay(failures: int, first: float, longest: float) -> float:
    """Returns the seconds to wait after so many consecutive failures.

    That is 0 after none, `first` after one, and twice as long after each further one, up to
    `longest`.
    """
    return min(first * 2.0 ** min(failures - 1, _MOST_DOUBLINGS), longest) if failures > 0 else 0.0


class Backoff:
    """Counts consecutive failures in memory, and gives the delay for that count."""

    # Not a dataclass, which would add a tenth to a runner's start.
    def __init__(self, first: float, longest: float, failures: int = 0) -> None:
        self.first, self.longest, self.failures = first, longest, failures

    @property
    def delay(self) -> float:
        return backoff_delay(self.failures, self.first, self.longest)

    def fail(self) -> float:
        """Counts one more failure, and returns the seconds to wait after it."""
        self.failures += 1
        return self.delay

    def reset(self) -> None:
        self.failures = 0
