"""What the replica that drives a cluster has learnt from its scheduler."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from watchbill_server.drivers import Driver, DriverError, Handle, JobState, Observation
from watchbill_server.store.state import State


@dataclass(frozen=True)
class Poll:
    """One successful query."""

    started_at: float
    expected: Mapping[str, str]
    """The job id of each tag confirmed before the query. Only their absence says anything."""
    observed: Mapping[str, Sequence[Observation]]
    """By tag. A scheduler can hold several jobs with one tag."""

    @cached_property
    def live_tags(self) -> set[str]:
        return {
            tag
            for tag, observations in self.observed.items()
            for one in observations
            if one.state is not JobState.ENDED
        }


async def take_poll(state: State, driver: Driver) -> Poll:
    started = time.monotonic()
    known = [
        Handle(row.id, row.value.job_id, row.value.detail)
        for row in state.jobs_by_cluster[driver.site.cluster].values()
        if row.value.job_id
    ]
    observed: dict[str, list[Observation]] = {}
    for observation in await driver.observe(known):
        observed.setdefault(observation.handle.tag, []).append(observation)
    return Poll(started, {handle.tag: handle.job_id for handle in known}, observed)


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
    lost_slots: dict[str, tuple[int, float]] = field(default_factory=dict)
    """By queue: how many warm slots in a row have come to nothing, and when to try the next."""
