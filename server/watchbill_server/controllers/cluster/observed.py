"""Holds what a cluster's leader has learnt from the scheduler."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from watchbill.runner.v1.runner_pb2 import FinalReport
from watchbill_server.controllers.cluster.queue_backoff import QueueBackoff, passes
from watchbill_server.drivers import Driver, DriverError, Handle, JobState, Observation
from watchbill_server.drivers.shared_folder import SharedFolder
from watchbill_server.records.records_pb2 import JobRecord
from watchbill_server.store.state import State, is_slot
from watchbill_server.store.tables import Row


@dataclass(frozen=True)
class Poll:
    """One successful query."""

    started_at: float
    expected: Mapping[str, str]
    """The job id of each tag confirmed before the query. Only their absence says anything."""
    observed: Mapping[str, Sequence[Observation]]
    """By tag. A scheduler can hold several jobs with one tag."""
    final_reports: Mapping[str, Sequence[FinalReport]] = field(default_factory=dict)
    """By tag. They are read after the query, so a job that it shows as gone has left them all."""

    @cached_property
    def live_tags(self) -> set[str]:
        return {
            tag
            for tag, observations in self.observed.items()
            for one in observations
            if one.state is not JobState.ENDED
        }


class KnownJobs:
    """Keeps the handles of a cluster's confirmed jobs current, so that a poll makes none."""

    def __init__(self, state: State, cluster: str) -> None:
        self.handles: dict[str, Handle] = {}
        self.job_ids: dict[str, str] = {}
        self._cluster = cluster
        for row in state.jobs_by_cluster[cluster].values():
            self.replace(None, row)

    def replace(self, old: Row[JobRecord] | None, new: Row[JobRecord] | None) -> None:
        if old and old.id in self.handles:
            del self.handles[old.id], self.job_ids[old.id]
        if new and new.value.job_id and new.value.cluster == self._cluster:
            self.handles[new.id] = Handle(new.id, new.value.job_id, new.value.detail)
            self.job_ids[new.id] = new.value.job_id


async def take_poll(known: KnownJobs, driver: Driver, folder: SharedFolder | None = None) -> Poll:
    started, expected = time.monotonic(), known.job_ids.copy()
    observed: dict[str, list[Observation]] = {}
    for observation in await driver.observe(list(known.handles.values())):
        observed.setdefault(observation.handle.tag, []).append(observation)
    reports = await asyncio.to_thread(folder.final_reports) if folder else {}
    return Poll(started, expected, observed, reports)


@dataclass
class ObservedState:
    """The leader's memory of polls, submits and cancels. The next leader finds jobs by tag."""

    poll: Poll | None = None
    """The latest query that succeeded."""
    poll_error: str = ""
    """Set while queries keep failing. One failure alone changes nothing."""
    queues_by_host: Collection[Collection[str]] = ()
    """The distinct sets of queues that reach one host, as far as they are known."""
    submitting: dict[str, str] = field(default_factory=dict)
    """The queue of each job whose submit has not ended, by tag."""
    submitted: dict[str, Handle | DriverError | None] = field(default_factory=dict)
    """How each submit ended. None if it was called off before reaching the scheduler."""
    activity: Counter[str] = field(default_factory=Counter)
    """By queue, raised on each write to a node that has a job and is not yet ready. A change
    restarts the idle timer of the queue's warm slots."""
    cancel_errors: dict[str, str] = field(default_factory=dict)
    lost_slots: dict[str, tuple[int, float]] = field(default_factory=dict)
    """By queue: how many warm slots in a row have come to nothing, and when to try the next."""
    backoffs: dict[str, QueueBackoff] = field(default_factory=dict)
    """By queue, while its nodes wait for a refusal to pass."""
    explained_at: float = 0
    """When a pool's pending nodes were last told why they wait."""

    def is_refused_since(self, queue: str, moment: float) -> bool:
        return queue in self.backoffs and self.backoffs[queue].refused_at >= moment

    def end_submit(
        self, state: State, tag: str, answer: Handle | DriverError | None, now: float
    ) -> None:
        """Stores a submit's answer, and updates its queue's backoff."""
        queue, job = self.submitting.pop(tag), state.jobs.get(tag)
        self.submitted[tag], last = answer, self.backoffs.get(queue)
        if not job or is_slot(job):
            return
        # Jobs that were in line together count as one refusal.
        if self.is_refused_since(queue, job.created_at):
            return
        if isinstance(answer, DriverError) and passes(state, queue, answer):
            self.backoffs[queue] = QueueBackoff.after(last, answer, now)
        elif last and answer:
            last.accepted += 1
