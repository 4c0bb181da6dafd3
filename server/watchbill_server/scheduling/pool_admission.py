"""Admits a pool's pending nodes: places them on hosts in the order asked, within their totals."""

import copy
import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from watchbill._shared.long_jobs import parse_warn
from watchbill_server.drivers import Host
from watchbill_server.model import grown_hosts, node_state, pools, queues
from watchbill_server.model.clusters import HostAffinity
from watchbill_server.model.node_sets import ranks_per_job
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import (
    Amounts,
    Cause,
    JobRecord,
    NodeRecord,
    RequestRecord,
)
from watchbill_server.scheduling import admission, node_limits, placement, warm_slots
from watchbill_server.scheduling.placement import Demand, Room
from watchbill_server.store.indexes.placements import PARTS_OF_A_CPU, host_id
from watchbill_server.store.state import State, cluster_of, request_key_of
from watchbill_server.store.tables import Txn

_JOBS_A_PASS = 250
"""Placing holds up every call. A pass's own writes start the next."""


def demand_of(state: State, request: RequestRecord) -> Demand:
    node, template = request.prototype, request.template
    warning = parse_warn(template.warn).seconds if template.warn else 0
    return Demand(
        cpu=node.cpu,
        memory_bytes=node.memory_bytes,
        gpus=node.gpus,
        size=ranks_per_job(request),
        per_host=request.per_host,
        # Those of a packed node are asked of its host's scheduler.
        resources={} if request.host_queue else dict(template.resources),
        preferred_hosts=tuple(template.preferred_hosts),
        kind=grown_hosts.kind_of(state, request),
        walltime=template.walltime.ToMilliseconds() / 1000,
        notice=max(warning, template.drain.seconds + template.replace_ahead.seconds),
    )


def rooms_of(state: State, cluster: str, now: float) -> list[Room]:
    """Returns the hosts that take nodes."""
    hosts = state.hosts_by_cluster[cluster]
    return [room_of(state, host, now) for host in hosts if not pools.condition(state, host)]


def hosts_of(state: State, cluster: str) -> list[Host]:
    """Describes every host, as a scheduler's driver would."""
    described = []
    for host in state.hosts_by_cluster[cluster]:
        room, condition = _room(state, host), pools.condition(state, host)
        cpu, memory, gpus = (max(amount, 0) for amount in room.free)
        described.append(
            Host(
                room.name,
                tuple(sorted(state.clusters[cluster].queues)),
                total_cpu=room.total[0] / PARTS_OF_A_CPU,
                free_cpu=cpu / PARTS_OF_A_CPU,
                total_memory_bytes=room.total[1],
                free_memory_bytes=memory,
                total_gpus=room.total[2],
                free_gpus=gpus,
                available=not condition,
                scheduler_state=condition,
            )
        )
    return described


def why_later(state: State, request: RequestRecord, now: float) -> str:
    """Says why a new request would wait for hosts. Empty if all of it would be placed now."""
    pool = Pool(state, cluster := cluster_of(request.template.queue), now)
    for ahead, nodes in state.pending_nodes.by_request(cluster):
        pool.fill(demand_of(state, ahead), len(nodes) // ranks_per_job(ahead))
    cause = pool.fill(demand_of(state, request), request.count // ranks_per_job(request))
    return f"It would wait. {cause.message}" if cause else ""


class Pool:
    """One pass over a pool, which keeps count of the room that it has given out or held."""

    def __init__(
        self, state: State, cluster: str, now: float, leaving: Collection[str] = ()
    ) -> None:
        """`leaving` names the hosts that the same pass gives back."""
        self._state, self._cluster, self._now, self._leaving = state, cluster, now, leaving
        self._rooms: Sequence[Room] | None = None

    @property
    def rooms(self) -> Sequence[Room]:
        if self._rooms is None:
            rooms = rooms_of(self._state, self._cluster, self._now)
            self._rooms = [room for room in rooms if room.name not in self._leaving]
        return self._rooms

    def admit(
        self, new_tag: Callable[[], str], messages: Mapping[str, str], *, explains: bool
    ) -> Iterator[Txn]:
        """Places nodes until the pool is full. If it `explains`, it tells the rest why they wait.

        `messages` has, by request key, what to say in place of the usual wait for a host.
        """
        now = self._now
        state, used, full = self._state, dict[str, Amounts](), dict[str, Cause]()
        taken: set[str] = set()
        jobs_left = _JOBS_A_PASS
        for request, line in state.pending_nodes.by_request(self._cluster):
            queue, size = request.template.queue, ranks_per_job(request)
            if not explains and self._is_full(full):
                return
            _, settings = queues.settings_of(state, queue)
            if (never := node_limits.infeasible_reason(state, request)) or not settings:
                cause = Cause(reason=NodeReason.SUBMIT_REFUSED, message=never)
                yield from (write_node(state, node_state.end(one, cause, now)) for one in line)
                continue
            demand, waiting, rest = demand_of(state, request), full.get(queue), iter(line)
            slots = (one for one in warm_slots.fitting(state, request, now) if one.id not in taken)
            while len(nodes := list(itertools.islice(rest, size))) == size and not waiting:
                if slot := next(slots, None):
                    taken.add(slot.id)
                    yield warm_slots.bind(state, request, nodes[0], slot, now)
                    continue
                job = admission.job_for(nodes, HostAffinity(), now)
                needed = queues.add([used.get(queue, state.usage[queue]), job.amounts])
                if limit := queues.over_total(needed, settings):
                    waiting = full[queue] = admission.quota_cause(queue, limit)
                    break
                if not self.place(job, tag := new_tag(), demand):
                    rooms, waiting = self.rooms, self._hold(demand)
                    if self.rooms is not rooms:
                        # Or later nodes would take the total while it waits for room, and the
                        # room while it waits for the total.
                        used[queue] = needed
                    waiting.message = messages.get(request_key_of(nodes[0].node), waiting.message)
                    break
                used[queue] = needed
                pairs = zip(nodes, job.pool.placements, strict=True)
                ranks = [self._warned(node, request, rank.host) for node, rank in pairs]
                yield from admission.record_job(state, ranks, tag, job, now).changes
                if not (jobs_left := jobs_left - 1):
                    return
            if waiting and explains:
                # Last first, since a job that ends may take the first at any moment.
                message = waiting.message
                untold = [one for one in (*nodes, *rest) if one.concern.message != message]
                yield from (admission.wait(state, one, waiting) for one in reversed(untold))

    def _is_full(self, full_queues: Collection[str]) -> bool:
        state = self._state
        if state.slots_by_cluster[self._cluster]:
            return False
        names = (f"{self._cluster}/{name}" for name in state.clusters[self._cluster].queues)
        waiting = (name for name in names if state.waiting_nodes[name, node_state.PENDING])
        return set(waiting) <= set(full_queues) or all(room.free[0] <= 0 for room in self.rooms)

    def has_room(self, demand: Demand) -> bool:
        """Whether a job of one rank could be placed."""
        return any(room.holds(demand) for room in self.rooms)

    def place(self, job: JobRecord, tag: str, demand: Demand) -> bool:
        """Puts the job's ranks on hosts, if there is room for all of them."""
        ranks, self._rooms = placement.place(demand, self.rooms)
        if ranks:
            job.job_id = pools.job_id_of(tag)
            job.pool.cpu, job.pool.memory_bytes = demand.cpu, demand.memory_bytes
            for rank, (host, gpus) in enumerate(ranks):
                job.pool.placements.add(rank=rank, host=host, gpus=gpus)
            job.ends_at = pools.ends_at(self._state, self._cluster, job)
        return bool(ranks)

    def fill(self, demand: Demand, jobs: int) -> Cause | None:
        """Takes the room for so many jobs. Returns why the first that finds none would wait."""
        is_placed = all(self.place(JobRecord(), "", demand) for _ in range(jobs))
        return None if is_placed else self._hold(demand)

    def _warned(self, record: NodeRecord, request: RequestRecord, host: str) -> NodeRecord:
        """Adds a warning for each limit that the node has, and that its host cannot enforce."""
        unenforced = self._state.hosts[host_id(self._cluster, host)].offer.unenforced
        warned = copy.copy(record)
        del warned.node.warnings[:]
        warned.node.warnings.extend(request.prototype.warnings)
        for name, field in ("cpu", "cpu"), ("memory", "memory_bytes"):
            if name in unenforced and getattr(request.template, field):
                warned.node.warnings.append(
                    f"Its {name} limit is not enforced: the agent of {host} has no cgroup for that."
                )
        return warned

    def _hold(self, demand: Demand) -> Cause:
        """Keeps later jobs from overtaking this one, unless no host that takes nodes fits it."""
        cluster = self._cluster
        if self._state.clusters[cluster].HasField("grow"):
            if self.rooms and not placement.why_never(demand, self.rooms):
                self._rooms = placement.hold(demand, self.rooms)
            message = f"Waiting for room in the pool {cluster}, which gets hosts as it needs them."
        elif not self.rooms:
            message = f"The pool {cluster} has no host that takes nodes. "
            message += f"See `watchbill hosts {cluster}`, or run `watchbill join {cluster}`."
        elif never := placement.why_never(demand, self.rooms):
            message = f"It fits no host that takes nodes in the pool {cluster}: {never}. "
            message += "Ask for less, or join a host that has it."
        else:
            self._rooms = placement.hold(demand, self.rooms)
            message = f"Waiting its turn for room on the hosts of the pool {cluster}."
        return Cause(reason=NodeReason.WAITING_FOR_HOST, message=message)


def room_of(state: State, host: str, now: float) -> Room:
    room, record = _room(state, host), state.hosts[host]
    if not (node := grown_hosts.node_of(state, record)):
        return room
    walltime, left = grown_hosts.walltime_and_rest(state, record, now)
    return dataclasses.replace(room, kind=node.pool_host.kind, walltime=walltime, time_left=left)


def _room(state: State, host: str) -> Room:
    record, load = state.hosts[host], state.placements[host]
    offer = record.offer
    gpus = tuple(gpu for gpu in offer.gpus if gpu not in load.gpus)
    total = round(offer.cpu * PARTS_OF_A_CPU), offer.memory_bytes, len(offer.gpus)
    free = total[0] - load.cpu_parts, total[1] - load.memory_bytes, len(gpus)
    return Room(record.name, total, free, gpus, dict(offer.resources))
