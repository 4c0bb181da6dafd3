"""Gives pending nodes their jobs, in the order asked and within each queue's totals. No I/O."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from watchbill_server.allocation import lifecycle, queues
from watchbill_server.allocation.nodes import template_of, write_node
from watchbill_server.records.records_pb2 import Amounts, Cause, JobRecord, NodeRecord
from watchbill_server.store.state import State, request_key_of
from watchbill_server.store.tables import Change


class Admission(NamedTuple):
    change: Change
    tag: str = ""
    """The job that the change records, if any. It is submitted once the change is committed."""


def admit(
    state: State, cluster: str, host: str, room: int, new_tag: Callable[[], str], now: float
) -> Iterator[Admission]:
    """Records at most `room` jobs. Every job on record counts, whatever its state."""
    held: dict[str, list[Amounts]] = defaultdict(list)
    for job in state.jobs_by_cluster[cluster].values():
        held[job.value.queue].append(job.value.amounts)
    for name, line in _lines(state, cluster).items():
        settings, queue = queues.settings_of(state, name)
        used, full = queues.add(held[name]), ""
        for record in line:
            if not full:
                if not room:
                    break
                never = (
                    queues.why_never(record.node, template_of(state, record), settings, queue)
                    if queue
                    else f"The queue {name} is no longer in the service's config."
                )
                if never or not queue:
                    refusal = Cause(reason="submit_refused", message=never)
                    yield Admission(write_node(state, lifecycle.end(record, refusal, now)))
                    continue
                used = queues.add([used, queues.amounts_of([record.node])])
                full = queues.over_total(used, queue)
            if full:
                # Nobody overtakes, or a large request could wait for ever behind small ones.
                yield Admission(_wait_for_quota(state, record, full))
            else:
                room -= 1
                yield _record_job(state, record, new_tag(), cluster, host, now)


def _lines(state: State, cluster: str) -> dict[str, list[NodeRecord]]:
    waiting = []
    for row in state.live_nodes_by_cluster[cluster].values():
        if row.value.node.state == lifecycle.PENDING:
            request = state.requests.rows[request_key_of(row.value.node)]
            if not request.value.ending.reason:
                waiting.append((request.created, row.value.index, row.id))
    lines = defaultdict(list)
    for *_, node_id in sorted(waiting):
        lines[state.nodes[node_id].node.queue].append(state.nodes[node_id])
    return lines


def _wait_for_quota(state: State, record: NodeRecord, limit: str) -> Change:
    message = f"Waiting its turn for room in the queue {record.node.queue}, which has {limit}."
    if record.concern.message == message:
        return Change()
    waiting = copy.copy(record)
    waiting.concern.CopyFrom(Cause(reason="waiting_for_quota", message=message))
    return write_node(state, waiting)


def _record_job(
    state: State, record: NodeRecord, tag: str, cluster: str, host: str, now: float
) -> Admission:
    node = record.node
    job = JobRecord(
        cluster=cluster,
        queue=node.queue,
        app=node.app,
        node_ids=[node.id],
        amounts=queues.amounts_of([node]),
        created_at=now,
        host=host,
    )
    waiting = Cause(reason="waiting_for_scheduler", message="Waiting for its job to start.")
    submitted = lifecycle.move(record, lifecycle.SUBMITTED, waiting, now)
    submitted.job = tag
    return Admission(write_node(state, submitted).put(state.jobs, tag, job), tag)
