"""Answers questions about a job's record, and builds the Job that a driver submits."""

from collections.abc import Mapping
from typing import Any

from google.protobuf.duration_pb2 import Duration

from watchbill._convert.template_fields import FIELDS
from watchbill_server.drivers import Job, RefusedError
from watchbill_server.errors import ServiceError
from watchbill_server.model import node_state
from watchbill_server.model.node_sets import ranks_per_job
from watchbill_server.records.records_pb2 import JobRecord, NodeRecord, RequestRecord
from watchbill_server.store import feature_gates
from watchbill_server.store.state import State, is_slot
from watchbill_server.store.stream_owners import runner_subject

_PASSED_TO_DRIVERS = (FIELDS.keys() & Job.__annotations__.keys()) - {"queue", "cpu", "memory_bytes"}


def nodes_in(state: State, tag: str) -> list[NodeRecord]:
    """Returns the nodes that are still in the job."""
    records = (state.nodes.get(node_id) for node_id in state.jobs[tag].node_ids)
    return [record for record in records if record and record.job == tag]


def is_wanted(state: State, tag: str) -> bool:
    if is_slot(job := state.jobs[tag]):
        return is_staying(job)
    return any(record.node.state != node_state.STOPPING for record in nodes_in(state, tag))


def is_staying(job: JobRecord) -> bool:
    return not (job.slot.retiring or job.cancelling)


def is_connected(state: State, tag: str, rank: int = 0) -> bool:
    """Whether any replica holds a stream from the runner of that rank."""
    return bool(state.holders_by_subject[runner_subject(tag, rank)])


def has_scheduler(job: JobRecord) -> bool:
    """Whether a scheduler fixes the job's size and walltime. If not, its runner enforces them."""
    return not (job.host or job.HasField("pool"))


def job_of(request: RequestRecord, tag: str, ticket: str) -> Job:
    """Builds the Job for one node or set. Raises RefusedError if a field is unknown here."""
    node, template = request.prototype, request.template
    try:
        feature_gates.require_known(template)
    except ServiceError as error:
        raise RefusedError(str(error)) from None
    return Job(
        tag=tag,
        app=node.app,
        queue=node.queue.partition("/")[2],
        ticket=ticket,
        cpu=node.cpu,
        memory_bytes=node.memory_bytes or None,
        size=ranks_per_job(request),
        per_host=request.per_host or None,
        **{name: _plain(getattr(template, name)) for name in _PASSED_TO_DRIVERS},
    )


def _plain(value: Any) -> Any:
    """Converts a proto field's value to the type that drivers take."""
    if isinstance(value, Duration):
        return value.ToMilliseconds() / 1000 or None
    if isinstance(value, Mapping):
        return dict(value)
    return value if isinstance(value, str | int | float) else tuple(value)
