"""What the replica that drives a cluster has learnt from its scheduler."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from watchbill_server.drivers import DriverError, Handle, Observation


@dataclass(frozen=True)
class Poll:
    """One successful query."""

    started_at: float
    expected: Mapping[str, str]
    """The job id of each tag confirmed before the query. Only their absence says anything."""
    observed: Mapping[str, Sequence[Observation]]
    """By tag. A scheduler can hold several jobs with one tag."""


@dataclass
class Evidence:
    """Lost when the duty moves. The successor finds it all again by tag."""

    poll: Poll | None = None
    """The latest query, or None if that failed."""
    poll_error: str = ""
    submitting: set[str] = field(default_factory=set)
    submitted: dict[str, Handle | DriverError | None] = field(default_factory=dict)
    """How each submit ended. None if it was called off before reaching the scheduler."""
    cancel_errors: dict[str, str] = field(default_factory=dict)
