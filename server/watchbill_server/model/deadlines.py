"""Says when a node's time is up: at the real end of its job, or of its own walltime.

A job's end is stored once, with its first claim, from the time left that its runner gives. It is
written again only if the scheduler shows another. Hosts exchange the time left, so their clocks
need not agree. All times here are by the service's clock.
"""

from watchbill_server.model.jobs import has_scheduler
from watchbill_server.model.nodes import template_of
from watchbill_server.records.records_pb2 import JobRecord, NodeRecord
from watchbill_server.store.state import State

_SLACK = 3.0
"""Seconds by which two readings of one end may differ."""


def deadline_of(state: State, record: NodeRecord) -> float | None:
    """Returns when the node will be stopped for its walltime. None if never, or not yet known."""
    job = state.jobs.get(record.job)
    if not (job and record.started_at):
        return None
    walltime = template_of(state, record).walltime.ToMilliseconds() / 1000
    own = walltime and is_timed_by_runner(job) and (record.began_at or record.started_at) + walltime
    return min(filter(None, (own, job_end(state, record))), default=None)


def job_end(state: State, record: NodeRecord) -> float | None:
    """Returns when the scheduler ends the node's job. If it has not said, by what was asked."""
    job = state.jobs[record.job]
    if job.ends_at or not has_scheduler(job):
        return job.ends_at or None
    if job.HasField("slot"):
        started_at, template = job.slot.started_at, job.slot.template
    else:
        started_at, template = record.started_at, template_of(state, record)
    walltime = template.walltime.ToMilliseconds() / 1000
    return started_at + walltime if started_at and walltime else None


def is_timed_by_runner(job: JobRecord) -> bool:
    """Whether the runner enforces the node's walltime, since the job was not submitted with it."""
    return not has_scheduler(job) or job.HasField("slot")


def has_moved(job: JobRecord, observed_end: float) -> bool:
    """Whether the scheduler shows an end that the job's record lacks."""
    return abs(observed_end - job.ends_at) > _SLACK
