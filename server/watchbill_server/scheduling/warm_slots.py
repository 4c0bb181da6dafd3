"""The rules of warm slots: jobs whose runners are connected, and wait for a node."""

import copy
from collections.abc import Iterator

from watchbill._convert.template_fields import FIELDS
from watchbill._shared import features
from watchbill.runner.v1.runner_pb2 import Hello
from watchbill.v1.app_pb2 import Template
from watchbill.v1.node_pb2 import Node
from watchbill_server.model import node_state, pools, queues, requests
from watchbill_server.model.jobs import has_scheduler, is_connected, is_staying
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import (
    JobRecord,
    NodeRecord,
    RequestRecord,
    Slot,
    WarmRecord,
)
from watchbill_server.store import feature_gates
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.state import State, cluster_of
from watchbill_server.store.tables import Row, Txn

FRESH_SHARE = 0.9
"""How much of its queue's default walltime is enough for a node that asked for none."""
_MOST_SILENT_SLOTS = 3
_MUST_MATCH = [name for name, field in FIELDS.items() if field.slot_must_match]


def is_ready(state: State, row: Row[JobRecord]) -> bool:
    job, cluster = row.value, state.clusters[row.value.cluster]
    in_touch = cluster.simulated or is_connected(state, row.id)
    is_current = job.slot.fingerprint == cluster.fingerprint
    if any(pools.condition(state, host_id(job.cluster, one.host)) for one in job.pool.placements):
        return False
    return in_touch and is_current and bool(job.slot.started_at) and is_staying(job)


def ready_in(state: State, queue: str) -> list[Row[JobRecord]]:
    rows = state.slots_by_cluster[cluster_of(queue)].values()
    return [row for row in rows if row.value.queue == queue and is_ready(state, row)]


def fitting(state: State, request: RequestRecord, now: float) -> Iterator[Row[JobRecord]]:
    if not request.prototype.node_set:
        for row in ready_in(state, request.template.queue):
            job = row.value
            if (
                _is_large_enough(state, job, request)
                and _matches(job, request)
                and _lasts_long_enough(job, request, now)
            ):
                yield row


def bind(
    state: State, request: RequestRecord, pending: NodeRecord, row: Row[JobRecord], now: float
) -> Txn:
    """Gives a pending node a slot. Any replica may, since the job's record is the lock."""
    job = copy.copy(row.value)
    job.app, job.node_ids[:] = pending.node.app, [pending.node.id]
    moves = [pending, node_state.submit(pending, row.id, now)]
    if job.claimed:
        moves.append(
            node_state.claim(moves[-1], job.slot.runner_id, job.slot.host, job.job_id, now)
        )
    if not has_scheduler(job):
        job.amounts.CopyFrom(queues.amounts_of(pending.node, 1))
    elif job.claimed and (asked := walltime_of(request.template)):
        # Backdate it, so that `started_at + walltime` is not after the end of the slot's job.
        moves[-1].started_at = min(now, _ends_at(job) - asked)
    return write_node(state, moves[-1], since=moves[:-1]).put(state.jobs, row.id, job)


def walltime_of(template: Template) -> float:
    return template.walltime.ToMilliseconds() / 1000


def _ends_at(job: JobRecord) -> float:
    return job.ends_at or job.slot.started_at + walltime_of(job.slot.template)


def _is_large_enough(state: State, job: JobRecord, request: RequestRecord) -> bool:
    """Whether the slot is large enough. For a local one, only the queue's totals limit that."""
    _, queue = queues.settings_of(state, job.queue)
    node = request.prototype
    return queue is not None and all(
        getattr(node, field) <= getattr(job.amounts, field)
        or (bool(job.host) and not queue.total.HasField(field))
        for field in ("cpu", "memory_bytes")
    )


def _matches(job: JobRecord, request: RequestRecord) -> bool:
    has, asked = job.slot.template, request.template
    if not feature_gates.OF_RUNNERS.issubset(job.slot.features) and features.used(asked):
        return False
    is_welcome = not asked.preferred_hosts or job.slot.host in asked.preferred_hosts
    return is_welcome and all(getattr(has, field) == getattr(asked, field) for field in _MUST_MATCH)


def _lasts_long_enough(job: JobRecord, request: RequestRecord, now: float) -> bool:
    """Whether the slot has enough walltime left. None means the scheduler's own, unknown here."""
    if not has_scheduler(job):
        return True
    asked, has = walltime_of(request.template), walltime_of(job.slot.template)
    if not (asked and has):
        return asked == has
    return _ends_at(job) - now >= asked * (FRESH_SHARE if request.walltime_is_default else 1)


def claim(state: State, tag: str, job: JobRecord, hello: Hello, now: float) -> Txn:
    """Stores a slot whose runner has called for the first time, after which it can be bound."""
    job.slot.MergeFrom(Slot(runner_id=hello.runner_id, host=hello.host[:255], started_at=now))
    job.slot.features[:] = sorted(feature_gates.OF_RUNNERS.intersection(hello.features))
    return Txn().put(state.jobs, tag, job)


def is_unanswered(record: NodeRecord, job: JobRecord) -> bool:
    """Whether the node was given a warm slot whose runner has reported nothing since."""
    node = record.node
    is_unreported = node.state == node_state.STARTING and not node.pid
    is_first = node.reason != NodeReason.RESTARTING and record.silent_slots < _MOST_SILENT_SLOTS
    return job.HasField("slot") and is_unreported and is_first


def as_request(queue: str, slot: Slot | WarmRecord) -> RequestRecord:
    request = RequestRecord(prototype=Node(queue=queue), count=1)
    requests.set_template(request, slot.template)
    return request


def retire(state: State, tag: str) -> Txn:
    job = copy.copy(state.jobs[tag])
    job.slot.retiring = True
    return Txn().put(state.jobs, tag, job)
