"""Keeps each queue's warm slots at their number, and out of real requests' way."""

import copy
from collections.abc import Callable, Iterator

from watchbill._shared.backoff import backoff_delay
from watchbill_server.controllers.cluster.observed import ObservedState
from watchbill_server.drivers import JobState, Wait
from watchbill_server.model import node_state, queues
from watchbill_server.model.clusters import HostAffinity
from watchbill_server.model.jobs import has_scheduler, is_staying
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import (
    JobRecord,
    NodeRecord,
    Slot,
    WarmRecord,
)
from watchbill_server.scheduling import warm_slots
from watchbill_server.scheduling.admission import Admission
from watchbill_server.scheduling.pool_admission import Pool, demand_of
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn

_QUEUED_TIMEOUT = 5.0
"""Seconds that a node waits in the scheduler before slots give way to it."""
_UNEXPLAINED_TIMEOUT = 120.0
"""Seconds after which a wait that the scheduler does not explain is put down to a quota."""
_HEAD_START = 2.0
"""Seconds that a starting node has the machine to itself."""
_SHORTEST_LIFE = 10.0
_LONGEST_BACKOFF = 300


def reconcile(
    state: State,
    cluster: str,
    place: HostAffinity,
    observed: ObservedState,
    unused_for: Callable[[str], float],
    new_tag: Callable[[], str],
    now: float,
    pool: Pool | None = None,
) -> Iterator[Admission]:
    """Ends the slots that are surplus, outdated or in a node's way, and records missing ones."""
    settings, wanted = state.clusters[cluster], {}
    for short_name, queue in settings.queues.items():
        name = f"{cluster}/{short_name}"
        if queue.warm.count and not 0 < queue.warm.idle < unused_for(name):
            wanted[name] = queue
    in_the_way, busy = _contention(state, cluster, observed, now) if wanted else ((), ())
    if wanted and is_closing(state, cluster):
        wanted = {}
    missing = {name: queue.warm.count for name, queue in wanted.items() if name not in in_the_way}
    for slot in state.slots_by_cluster[cluster].values():
        job = slot.value
        if not is_staying(job):
            continue
        is_current = job.slot.fingerprint == settings.fingerprint and missing.get(job.queue)
        if is_current and not _is_old(job, wanted[job.queue].warm, now):
            missing[job.queue] -= 1
        else:
            yield Admission([warm_slots.retire(state, slot.id)])
    held_back = {queue for queue, (_, due) in observed.lost_slots.items() if now < due}
    for name in sorted(missing.keys() - held_back - {*busy}):
        job = _new_slot(name, wanted[name].warm, settings.fingerprint, place, now)
        used = state.usage[name]
        for _ in range(missing[name]):
            if not queues.over_total(used := queues.add([used, job.amounts]), wanted[name]):
                tag, demand = new_tag(), demand_of(state, warm_slots.as_request(name, job.slot))
                if not pool:
                    yield Admission([Txn().put(state.jobs, tag, job)], tag)
                elif pool.place(placed := copy.copy(job), tag, demand):
                    yield Admission([Txn().put(state.jobs, tag, placed)])


def back_off(observed: ObservedState, lost: JobRecord, now: float) -> float:
    """Notes that a slot ended unasked, and returns the seconds until its queue gets the next."""
    count, due = observed.lost_slots.get(lost.queue, (0, 0))
    if lost.slot.started_at or now > due + _LONGEST_BACKOFF:
        count = 0
    pause = backoff_delay(count + 1, 1, _LONGEST_BACKOFF)
    observed.lost_slots[lost.queue] = count + 1, now + pause
    return pause


def is_closing(state: State, cluster: str) -> bool:
    """Whether every replica that could lead the cluster is stopping."""
    replicas = (row.value for row in state.replicas.rows.values())
    return {one.stopping for one in replicas if cluster in one.clusters} == {True}


def _new_slot(
    queue: str, warm: WarmRecord, fingerprint: str, place: HostAffinity, now: float
) -> JobRecord:
    return JobRecord(
        cluster=queue.partition("/")[0],
        queue=queue,
        amounts=queues.amounts_of(warm_slots.as_request(queue, warm).prototype, 1),
        created_at=now,
        host=place.host,
        process_space=place.process_space,
        slot=Slot(template=warm.template, fingerprint=fingerprint),
    )


def _is_old(job: JobRecord, warm: WarmRecord, now: float) -> bool:
    """Whether to renew a slot. One with no walltime may be using up the scheduler's own."""
    if not has_scheduler(job) or not job.slot.started_at:
        return False
    life = warm_slots.walltime_of(job.slot.template) * (1 - warm_slots.FRESH_SHARE) or warm.idle
    return now - job.slot.started_at > max(life, _SHORTEST_LIFE)


def _contention(
    state: State, cluster: str, observed: ObservedState, now: float
) -> tuple[set[str], set[str]]:
    """Returns the queues whose slots must give way, and those that get no new slot yet."""
    names = {f"{cluster}/{name}" for name in state.clusters[cluster].queues}
    in_the_way, busy = set(), set()
    for name in names:
        pending, submitted, starting = (
            [row.value for row in state.waiting_nodes[name, one].values()]
            for one in (node_state.PENDING, node_state.SUBMITTED, node_state.STARTING)
        )
        if pending:
            busy.add(name)
        if any(record.concern.reason == NodeReason.WAITING_FOR_QUOTA for record in pending):
            in_the_way.add(name)
        if any(record.concern.reason == NodeReason.WAITING_FOR_HOST for record in pending):
            in_the_way |= names
        rivals = {
            Wait.HOLD: set(),
            Wait.RESOURCES: _sharing_hosts(name, names, observed),
            Wait.QUOTA: names,
        }
        if name in observed.backoffs and observed.backoffs[name].is_at_limit:
            in_the_way |= names
        if any(_age(record, now) < _HEAD_START for record in starting):
            busy |= rivals[Wait.RESOURCES]
        for record in submitted:
            wait = _wait_of(record, observed, now)
            busy |= rivals[wait or Wait.RESOURCES]
            if wait and _age(record, now) > _QUEUED_TIMEOUT:
                in_the_way |= rivals[wait]
    return in_the_way, busy


def _wait_of(record: NodeRecord, observed: ObservedState, now: float) -> Wait | None:
    """Returns what the node's job waits for, or None unless the scheduler says that it waits."""
    for seen in observed.poll.observed.get(record.job, ()) if observed.poll else ():
        if seen.state is JobState.QUEUED:
            is_late = _age(record, now) > _UNEXPLAINED_TIMEOUT
            guess = Wait.QUOTA if is_late else Wait.RESOURCES
            return guess if seen.waits_for is Wait.UNKNOWN else seen.waits_for
    return None


def _sharing_hosts(queue: str, names: set[str], observed: ObservedState) -> set[str]:
    """Returns the queues that share a host with this one, or whose hosts are not known."""
    known = {name for group in observed.queues_by_host for name in group}
    near = {name for group in observed.queues_by_host if queue in group for name in group}
    return near | (names - known) if near else names


def _age(record: NodeRecord, now: float) -> float:
    return now - record.node.state_since.ToMilliseconds() / 1000
