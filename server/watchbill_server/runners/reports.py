"""Checks what a runner says of itself, and binds it to the records of its job and node."""

import copy

from watchbill._shared import features
from watchbill.runner.v1 import runner_pb2 as pb
from watchbill_server.model import node_state, pools, tags
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, JobRecord, NodeRecord
from watchbill_server.scheduling import warm_slots
from watchbill_server.store.state import State, is_slot
from watchbill_server.store.tables import Txn

_DUPLICATE = "Another runner has claimed this rank, so this job is a duplicate."


class DismissedError(Exception):
    """Tells a runner to exit, since it has nothing more to run. The message says why."""


def is_recorded(state: State, tag: str, report: pb.Report) -> bool:
    """Whether the records know what the runner runs. A job may have gone on since a snapshot."""
    if (job := state.jobs.get(tag)) is None or job.unrecorded:
        return False
    return report.node_id in ("", *job.node_ids) or tags.is_of_this_epoch(state.installation, tag)


def node_of_rank(state: State, tag: str, rank: int) -> NodeRecord:
    job = state.jobs.get(tag)
    if job is None or not 0 <= rank < len(job.node_ids):
        raise DismissedError("This job is not on record.")
    record = state.nodes.get(job.node_ids[rank])
    if record is None or record.job != tag:
        raise DismissedError("This job's node has ended.")
    return record


def claim(state: State, tag: str, hello: pb.Hello, now: float) -> Txn:
    """Binds the record to the caller's job, and the rank to its runner. The first claim wins."""
    job = state.jobs.get(tag)
    if job and pools.is_past_claiming(state, tag, hello.rank):
        raise DismissedError("This job was ended before it started.")
    if job and is_slot(job):
        if hello.rank or (job.claimed and job.slot.runner_id != hello.runner_id):
            raise DismissedError(_DUPLICATE)
        bound = _bound(job, hello, now)
        return Txn() if job.claimed else warm_slots.claim(state, tag, bound, hello, now)
    record = node_of_rank(state, tag, hello.rank)
    if record.runner_id == hello.runner_id:
        return Txn()
    job = state.jobs[tag]
    if record.runner_id or (job.claimed and job.job_id != hello.job_id):
        raise DismissedError(_DUPLICATE)
    if record.node.state != node_state.SUBMITTED:
        raise DismissedError("This job's node was released before it started.")
    claimed = node_state.claim(record, hello.runner_id, hello.host[:255], hello.job_id, now)
    change = write_node(state, claimed).expect(state.jobs, tag)
    bound = _bound(job, hello, now)
    return change if bound == job else change.put(state.jobs, tag, bound)


def _bound(job: JobRecord, hello: pb.Hello, now: float) -> JobRecord:
    bound = copy.copy(job)
    bound.claimed, bound.job_id = True, hello.job_id
    bound.detail = job.detail if job.job_id == hello.job_id else ""
    # What is stored may be the end of a duplicate, which the scheduler showed first.
    bound.ends_at = job.ends_at if job.job_id == hello.job_id else 0
    if hello.HasField("time_left") and not bound.ends_at:
        bound.ends_at = now + hello.time_left.ToMilliseconds() / 1000
    return bound


def too_old(hello: pb.Hello, assignment: pb.Assignment) -> Cause | None:
    """Returns why the node fails, if its runner would ignore a part of the assignment."""
    missing = features.lacking(features.used(assignment), hello.features)
    message = (
        f"The runner on {hello.host[:255]} is too old for {missing}, so the command was not "
        "started. Upgrade the watchbill that the queue's jobs run, or leave that out."
    )
    return Cause(reason=NodeReason.RUNNER_TOO_OLD, message=message) if missing else None
