"""Gives a node a warm slot: a job whose runner is waiting already. Nothing here does I/O."""

import copy
import itertools
from collections.abc import Iterator

from watchbill._convert.template_fields import FIELDS
from watchbill._shared import features
from watchbill.v1.app_pb2 import Template
from watchbill_server.model import node_events, node_state, queues
from watchbill_server.records.records_pb2 import JobRecord, NodeRecord, RequestRecord
from watchbill_server.store import feature_gates
from watchbill_server.store.state import State, cluster_of
from watchbill_server.store.stream_owners import runner_subject
from watchbill_server.store.tables import Row, Txn

FRESH_SHARE = 0.9
"""How much of its queue's default walltime is enough for a node that asked for none."""
_MUST_MATCH = [name for name, field in FIELDS.items() if field.slot_must_match]


def is_ready(state: State, row: Row[JobRecord]) -> bool:
    job, cluster = row.value, state.clusters[row.value.cluster]
    in_touch = cluster.simulated or bool(state.holders_by_subject[runner_subject(row.id, 0)])
    is_current = job.slot.fingerprint == cluster.fingerprint
    return in_touch and is_current and bool(job.slot.started_at) and is_staying(job)


def is_staying(job: JobRecord) -> bool:
    return not (job.slot.retiring or job.cancelling)


def ready_in(state: State, queue: str) -> list[Row[JobRecord]]:
    rows = state.slots_by_cluster[cluster_of(queue)].values()
    return [row for row in rows if row.value.queue == queue and is_ready(state, row)]


def fitting(state: State, request: RequestRecord, now: float) -> Iterator[Row[JobRecord]]:
    if not request.prototype.node_set:
        for row in ready_in(state, request.template.queue):
            job = row.value
            if _holds(state, job, request) and _suits(job, request) and _lasts(job, request, now):
                yield row


def bind(
    state: State, request: RequestRecord, pending: NodeRecord, row: Row[JobRecord], now: float
) -> Txn:
    """Any replica may: the job's record is the lock, and its share of the totals never grows."""
    job = copy.copy(row.value)
    job.app, job.node_ids[:] = pending.node.app, [pending.node.id]
    moves = [pending, node_state.submit(pending, row.id, now)]
    if job.claimed:
        moves.append(
            node_state.claim(moves[-1], job.slot.runner_id, job.slot.host, job.job_id, now)
        )
    if job.host:
        job.amounts.CopyFrom(queues.amounts_of(pending.node, 1))
    elif job.claimed and (asked := walltime_of(request.template)):
        # Whoever counts its walltime from here finds the job's end, if that comes first.
        moves[-1].started_at = min(now, _ends_at(job) - asked)
    change = Txn().put(state.nodes, pending.node.id, moves[-1]).put(state.jobs, row.id, job)
    for before, after in itertools.pairwise(moves):
        change.report(*node_events.for_transition(before, after, lambda: request.template))
    return change


def walltime_of(template: Template) -> float:
    return template.walltime.ToMilliseconds() / 1000


def _ends_at(job: JobRecord) -> float:
    return job.slot.started_at + walltime_of(job.slot.template)


def _holds(state: State, job: JobRecord, request: RequestRecord) -> bool:
    """With no scheduler above it, a slot can take any size that its queue does not ration."""
    _, queue = queues.settings_of(state, job.queue)
    node = request.prototype
    return queue is not None and all(
        getattr(node, field) <= getattr(job.amounts, field)
        or (job.host and not queue.total.HasField(field))
        for field in ("cpu", "memory_bytes")
    )


def _suits(job: JobRecord, request: RequestRecord) -> bool:
    has, asked = job.slot.template, request.template
    if not feature_gates.OF_RUNNERS.issubset(job.slot.features) and features.used(asked):
        return False
    is_welcome = not asked.preferred_hosts or job.slot.host in asked.preferred_hosts
    return is_welcome and all(getattr(has, field) == getattr(asked, field) for field in _MUST_MATCH)


def _lasts(job: JobRecord, request: RequestRecord, now: float) -> bool:
    """No walltime means the scheduler's own, which is not known here."""
    if job.host:
        return True
    asked, has = walltime_of(request.template), walltime_of(job.slot.template)
    if not (asked and has):
        return asked == has
    return _ends_at(job) - now >= asked * (FRESH_SHARE if request.walltime_is_default else 1)
