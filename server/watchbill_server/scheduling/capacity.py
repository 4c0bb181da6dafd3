"""Decides whether a job fits on a scheduler's hosts."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from watchbill_server.drivers import Host, Job, QueueLimits
from watchbill_server.scheduling.node_limits import Limit


class CapacityPendingError(Exception):
    """The scheduler has been asked for its hosts, and has yet to answer."""


@dataclass(frozen=True)
class ClusterCapacity:
    """A scheduler's hosts and its own limits, at one moment."""

    hosts: Sequence[Host]
    limits: Mapping[str, QueueLimits]
    whole_cpus: bool
    _packings: dict[object, tuple[list[Limit], int]] = field(default_factory=dict, compare=False)

    def node_limits(self, job: Job) -> Iterator[Limit]:
        """Yields the most that one rank of the job may ask for."""
        limits, source = self._limits(job), f"the scheduler's limit for {job.queue}"
        sharing = min(job.per_host or 1, job.size)
        shared = f", shared by {sharing} ranks" if sharing > 1 else ""
        if limits.max_walltime:
            yield Limit("walltime", limits.max_walltime, source)
        if limits.max_cpu:
            cpu = limits.max_cpu / sharing
            yield Limit("cpu", (self.whole_cpus and math.floor(cpu)) or cpu, source + shared)
        if limits.max_memory_bytes:
            yield Limit("memory_bytes", limits.max_memory_bytes // sharing, source + shared)
        if not (hosts := self._hosts(job)):
            return
        source = f"the most that a host of {job.queue} has{shared}"
        cpu = max(host.total_cpu for host in hosts) / sharing
        yield Limit("cpu", (self.whole_cpus and math.floor(cpu)) or cpu, source)
        yield Limit("gpus", max(host.total_gpus for host in hosts) // sharing, source)
        if all(host.total_memory_bytes for host in hosts):
            memory = max(host.total_memory_bytes for host in hosts)
            yield Limit("memory_bytes", memory // sharing, source)

    def why_never(self, job: Job) -> str:
        """Returns why the job could not run on idle hosts. Nothing, if no host is known."""
        if (every := self._queue_hosts(job)) and not self._hosts(job):
            types = ", ".join(sorted({name for host in every for name in host.gpu_types or ()}))
            return (
                f"gpu_type: no host of the scheduler's queue {job.queue} has GPUs of the type "
                f"{job.gpu_type[:100]!r}. "
                + (f"Its types are {types}." if types else "Leave it out.")
            )
        room = self._room(job, idle=True)
        if room >= job.size or not self._hosts(job):
            return ""
        layout = f" ({job.per_host} a host)" if job.per_host else ""
        most_hosts = self._limits(job).max_hosts
        hosts = f"at most {most_hosts} hosts a job" if most_hosts else "all its hosts"
        return (
            f"count: {job.size} is over the limit of {room}, which is how many nodes of this "
            f"size{layout} the scheduler's queue {job.queue} holds when idle, on {hosts}. "
            "Ask for less, or use another queue."
        )

    def packing(self, job: Job, spare_bytes: int) -> tuple[list[Limit], int]:
        """Returns the limits of one job for several such nodes, and how many a usual host fits."""
        # A pool asks in each pass, and a cluster may have thousands of hosts.
        key = job.queue, job.cpu, job.memory_bytes, job.gpus, job.gpu_type
        if key not in self._packings:
            self._packings[key] = [*self.node_limits(job)], self._on_usual_host(job, spare_bytes)
        return self._packings[key]

    def _on_usual_host(self, job: Job, spare_bytes: int) -> int:
        """Returns how many such nodes fit on at least half of the hosts that fit any, or 0."""
        hosts = [
            replace(host, total_memory_bytes=max(host.total_memory_bytes - spare_bytes, 0))
            for host in self._hosts(job)
        ]
        # Several nodes in one job may share a CPU.
        shared = replace(self, whole_cpus=False)
        counts = [count for host in hosts if (count := shared._room_on(host, job, idle=True))]
        return statistics.median_low(counts) if counts else 0

    def has_room(self, job: Job, copies: int) -> bool:
        return self._room(job, idle=False, one_job=copies == 1) >= job.size * copies

    def _room(self, job: Job, *, idle: bool, one_job: bool = True) -> int:
        """Returns how many ranks fit."""
        rooms = sorted((self._room_on(host, job, idle) for host in self._hosts(job)), reverse=True)
        rooms = rooms[: self._limits(job).max_hosts if one_job else None]
        if not job.per_host:
            return sum(rooms)
        # Every host but one takes exactly per_host ranks.
        full = sum(room >= job.per_host for room in rooms)
        last = job.size % job.per_host
        return full * job.per_host + (last if rooms[full:] and rooms[full] >= last else 0)

    def _room_on(self, host: Host, job: Job, idle: bool) -> int:
        if not (idle or host.available):
            return 0
        cpu = math.ceil(job.cpu) if self.whole_cpus else job.cpu
        counts = [(host.total_cpu if idle else host.free_cpu) / cpu]
        if job.memory_bytes and host.total_memory_bytes:
            memory = host.total_memory_bytes if idle else host.free_memory_bytes
            counts.append(memory / job.memory_bytes)
        if job.gpus:
            counts.append((host.total_gpus if idle else host.free_gpus) / job.gpus)
        return math.floor(min(counts) + 1e-9)

    def _hosts(self, job: Job) -> list[Host]:
        """Returns the hosts that the job could use, with only the GPUs of its type."""
        hosts = self._queue_hosts(job)
        if not job.gpu_type:
            return hosts
        return [
            replace(host, total_gpus=count, free_gpus=min(host.free_gpus, count))
            for host in hosts
            if (count := _gpus_of_type(host, job.gpu_type))
        ]

    def _queue_hosts(self, job: Job) -> list[Host]:
        if self._limits(job).grows:
            return []
        return [host for host in self.hosts if job.queue in host.queues]

    def _limits(self, job: Job) -> QueueLimits:
        return self.limits.get(job.queue, QueueLimits())


def _gpus_of_type(host: Host, gpu_type: str) -> int:
    return host.total_gpus if host.gpu_types is None else host.gpu_types.get(gpu_type, 0)
