"""Admits pending nodes: gives them jobs in the order asked, within their queue's totals."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from watchbill_server.model import node_state, queues
from watchbill_server.model.clusters import HostAffinity
from watchbill_server.model.node_sets import ranks_per_job
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import (
    Cause,
    JobRecord,
    NodeRecord,
    RequestRecord,
)
from watchbill_server.scheduling import node_limits, warm_slots
from watchbill_server.store.state import State, cluster_of, request_key_of
from watchbill_server.store.tables import Row, Txn


class Admission(NamedTuple):
    changes: list[Txn]
    tag: str = ""
    """The job that the last change records, if any. It is submitted once that is committed."""


class _Candidate(NamedTuple):
    request: RequestRecord
    nodes: Sequence[NodeRecord]
    """Those that would share one job."""


def admit(
    state: State,
    queue: str,
    place: HostAffinity,
    room: int,
    new_tag: Callable[[], str],
    now: float,
    refusal: Cause | None = None,
) -> Iterator[Admission]:
    """Gives a queue's pending nodes warm slots, and at most `room` new jobs.

    `refusal` is what the rest then show, if it is their scheduler that leaves so little room.
    """
    _, settings = queues.settings_of(state, queue)
    used, waiting = state.usage[queue], None
    taken: set[str] = set()
    fitting: dict[str, Iterator[Row[JobRecord]]] = {}
    for request, nodes in _pending_in_order(state, queue):
        # Nobody overtakes, or a large request could wait for ever behind small ones.
        if not waiting:
            key = request_key_of(nodes[0].node)
            untried = fitting.setdefault(key, warm_slots.fitting(state, request, now))
            if slot := next((one for one in untried if one.id not in taken), None):
                taken.add(slot.id)
                yield Admission([warm_slots.bind(state, request, nodes[0], slot, now)])
                continue
            if (room <= 0 and not refusal) or len(nodes) < ranks_per_job(request):
                return
            if (never := node_limits.infeasible_reason(state, request)) or not settings:
                cause = Cause(reason=NodeReason.SUBMIT_REFUSED, message=never)
                yield Admission([write_node(state, node_state.end(n, cause, now)) for n in nodes])
                continue
            used = queues.add([used, queues.amounts_of(nodes[0].node, len(nodes))])
            if room <= 0:
                waiting = refusal
            elif limit := queues.over_total(used, settings):
                waiting = quota_cause(queue, limit)
        if waiting:
            yield Admission([wait(state, record, waiting) for record in nodes])
        else:
            room -= 1
            yield record_job(state, nodes, new_tag(), job_for(nodes, place, now), now)


def _pending_in_order(state: State, queue: str) -> Iterator[_Candidate]:
    waiting = defaultdict(list)
    for row in state.waiting_nodes[queue, node_state.PENDING].values():
        waiting[request_key_of(row.value.node)].append(row.value)
    for key in sorted(waiting, key=lambda key: state.requests.rows[key].created):
        request = state.requests[key]
        nodes = sorted(waiting[key], key=lambda record: record.index)
        size = ranks_per_job(request)
        if not request.ending.reason:
            for first in range(0, len(nodes), size):
                yield _Candidate(request, nodes[first : first + size])


def quota_cause(queue: str, limit: str) -> Cause:
    message = f"Waiting its turn for room in the queue {queue}, which has {limit}."
    return Cause(reason=NodeReason.WAITING_FOR_QUOTA, message=message)


def wait(state: State, record: NodeRecord, cause: Cause) -> Txn:
    shown = record.concern
    # A scheduler's words may differ each time, which must not rewrite the whole line.
    is_alike = shown.scheduler_reason and cause.scheduler_reason and shown.reason == cause.reason
    if is_alike or shown.message == cause.message:
        return Txn()
    waiting = copy.copy(record)
    waiting.concern.CopyFrom(cause)
    return write_node(state, waiting)


def record_job(
    state: State, nodes: Sequence[NodeRecord], tag: str, job: JobRecord, now: float
) -> Admission:
    """Records a job for the nodes. A large set takes several transactions, the job's last."""
    changes = []
    for record in nodes:
        submitted = node_state.submit(record, tag, now)
        if record.concern.scheduler_reason:
            submitted.concern.CopyFrom(record.concern)
        submitted.node.job_id = job.job_id
        changes.append(write_node(state, submitted))
    changes[-1].put(state.jobs, tag, job)
    return Admission(changes, tag)


def job_for(nodes: Sequence[NodeRecord], place: HostAffinity, now: float) -> JobRecord:
    first = nodes[0].node
    return JobRecord(
        cluster=cluster_of(first.queue),
        queue=first.queue,
        app=first.app,
        node_ids=[record.node.id for record in nodes],
        amounts=queues.amounts_of(first, len(nodes)),
        created_at=now,
        host=place.host,
        process_space=place.process_space,
    )
