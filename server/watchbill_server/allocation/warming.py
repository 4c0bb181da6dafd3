"""Keeps each queue's warm slots at their number, out of real requests' way. No I/O happens here."""

import copy
from collections.abc import Callable, Collection, Iterator

from watchbill.v1.node_pb2 import Node
from watchbill_server.allocation import lifecycle, queues, requests, slots
from watchbill_server.allocation.admission import Admission
from watchbill_server.allocation.clusters import Place
from watchbill_server.records.records_pb2 import JobRecord, RequestRecord, Slot, WarmRecord
from watchbill_server.store.state import State
from watchbill_server.store.tables import Change

_QUEUE_PATIENCE = 5.0
"""Seconds that a node waits in the scheduler before slots are taken to be in its way."""
_HEAD_START = 2.0
"""Seconds that a starting node has the machine to itself."""
_SHORTEST_LIFE = 10.0


def tend(
    state: State,
    cluster: str,
    place: Place,
    unused_for: Callable[[str], float],
    held_back: Collection[str],
    new_tag: Callable[[], str],
    now: float,
) -> Iterator[Admission]:
    """Queues that are `held_back` get no new slot."""
    settings, wanted = state.clusters[cluster], {}
    for short_name, queue in settings.queues.items():
        name = f"{cluster}/{short_name}"
        if queue.warm.count and not 0 < queue.warm.idle < unused_for(name):
            wanted[name] = queue
    if wanted and (is_closing(state, cluster) or _is_crowded(state, cluster, now)):
        wanted = {}
    pending = state.waiting_nodes[cluster, lifecycle.PENDING].values() if wanted else ()
    for row in pending:
        if row.value.concern.reason == "waiting_for_quota":
            wanted.pop(row.value.node.queue, None)
    missing = {name: queue.warm.count for name, queue in wanted.items()}
    for slot in state.slots_by_cluster[cluster].values():
        job = slot.value
        if not slots.is_staying(job):
            continue
        is_current = job.slot.fingerprint == settings.fingerprint and missing.get(job.queue)
        if is_current and not _is_old(job, wanted[job.queue].warm, now):
            missing[job.queue] -= 1
        else:
            yield Admission([retire(state, slot.id)])
    if not any(missing.values()) or _is_busy(state, cluster, now):
        return
    for name in sorted(missing.keys() - held_back - {row.value.node.queue for row in pending}):
        job = _new_slot(name, wanted[name].warm, settings.fingerprint, place, now)
        used = state.usage[name]
        for _ in range(missing[name]):
            if not queues.over_total(used := queues.add([used, job.amounts]), wanted[name]):
                tag = new_tag()
                yield Admission([Change().put(state.jobs, tag, job)], tag)


def retire(state: State, tag: str) -> Change:
    job = copy.copy(state.jobs[tag])
    job.slot.retiring = True
    return Change().put(state.jobs, tag, job)


def is_closing(state: State, cluster: str) -> bool:
    """Whether every replica that could drive the cluster is stopping."""
    replicas = (row.value for row in state.replicas.rows.values())
    return {one.stopping for one in replicas if cluster in one.clusters} == {True}


def as_request(queue: str, slot: Slot | WarmRecord) -> RequestRecord:
    request = RequestRecord(prototype=Node(queue=queue), count=1)
    requests.set_template(request, slot.template)
    return request


def _new_slot(
    queue: str, warm: WarmRecord, fingerprint: str, place: Place, now: float
) -> JobRecord:
    return JobRecord(
        cluster=queue.partition("/")[0],
        queue=queue,
        amounts=queues.amounts_of(as_request(queue, warm).prototype, 1),
        created_at=now,
        host=place.host,
        process_space=place.process_space,
        slot=Slot(template=warm.template, fingerprint=fingerprint),
    )


def _is_old(job: JobRecord, warm: WarmRecord, now: float) -> bool:
    """A slot with no walltime may still be using up the scheduler's own."""
    if job.host or not job.slot.started_at:
        return False
    life = slots.walltime_of(job.slot.template) * (1 - slots.FRESH_SHARE) or warm.idle
    return now - job.slot.started_at > max(life, _SHORTEST_LIFE)


def _is_crowded(state: State, cluster: str, now: float) -> bool:
    return any(
        row.value.concern.reason == "waiting_for_scheduler"
        and now - row.value.node.state_since.ToMilliseconds() / 1000 > _QUEUE_PATIENCE
        for row in state.waiting_nodes[cluster, lifecycle.SUBMITTED].values()
    )


def _is_busy(state: State, cluster: str, now: float) -> bool:
    return bool(state.waiting_nodes[cluster, lifecycle.SUBMITTED]) or any(
        now - row.value.node.state_since.ToMilliseconds() / 1000 < _HEAD_START
        for row in state.waiting_nodes[cluster, lifecycle.STARTING].values()
    )
