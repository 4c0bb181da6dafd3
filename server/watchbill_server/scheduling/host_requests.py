"""Shapes the hosts for a pool's request, and builds the request for such a host's own node."""

import copy
import math
from collections.abc import Callable

from watchbill._shared.values import UNLIMITED
from watchbill.v1.app_pb2 import Template
from watchbill_server.model import grown_hosts, queues
from watchbill_server.model.jobs import job_of
from watchbill_server.model.nodes import template_of
from watchbill_server.records.records_pb2 import NodeRecord, PoolHost, RequestRecord
from watchbill_server.scheduling import new_requests, node_limits
from watchbill_server.scheduling.capacity import ClusterCapacity
from watchbill_server.scheduling.growth import Shape
from watchbill_server.scheduling.placement import Room
from watchbill_server.store.indexes.placements import PARTS_OF_A_CPU
from watchbill_server.store.state import State, cluster_of
from watchbill_server.store.tables import Txn

_OWN_MEMORY = 256 * 2**20
"""For the agent and the runners, where a host gets the memory that its nodes ask for."""


class HostRequest:
    """Making one raises ServiceError if the pool's `grow` names no usable queue."""

    def __init__(
        self,
        state: State,
        waiting: RequestRecord,
        capacity_of: Callable[[str], ClusterCapacity | None],
    ) -> None:
        self._state, self._pool = state, cluster_of(waiting.template.queue)
        self._template = template = copy.copy(state.clusters[self._pool].grow.template)
        template.MergeFrom(grown_hosts.site_of(waiting))
        self.queue = template.queue = queues.choose_queue(state, template.queue, "")
        node = waiting.prototype
        one = RequestRecord(template=template, prototype=node, count=1)
        one.prototype.queue, one.prototype.node_set = self.queue, ""
        limits, most_ranks = list(node_limits.of_queue(state, one)), math.inf
        if capacity := capacity_of(cluster_of(self.queue)):
            of_scheduler, usual = capacity.packing(job_of(one, tag="", ticket=""), _OWN_MEMORY)
            limits, most_ranks = limits + of_scheduler, usual or most_ranks
        self._most = most = {
            name: min((limit.most for limit in limits if limit.field == name), default=math.inf)
            for name in ("cpu", "memory_bytes", "gpus", "walltime")
        }
        memory = max(
            most["memory_bytes"] - _OWN_MEMORY, min(most["memory_bytes"], node.memory_bytes)
        )
        walltime = template.walltime.ToMilliseconds() / 1000
        self.shape = Shape(
            fixed=(round(template.cpu * PARTS_OF_A_CPU), template.memory_bytes, template.gpus),
            most=(most["cpu"] * PARTS_OF_A_CPU, memory, most["gpus"]),
            most_ranks=most_ranks,
            walltime=walltime if walltime < UNLIMITED else most["walltime"],
            longest_walltime=most["walltime"],
        )

    def create(self, room: Room, strikes: int, seed: str, now: float) -> Txn:
        """Records a node for that host. Raises ServiceError if its queue could never run it."""
        template, (parts, memory, gpus) = copy.copy(self._template), room.total
        template.cpu, template.ready = parts / PARTS_OF_A_CPU, "started"
        if gpus:
            template.gpus = gpus
        if memory and not template.memory_bytes:
            template.memory_bytes = int(min(memory + _OWN_MEMORY, self._most["memory_bytes"]))
        if room.walltime < math.inf:
            template.walltime.FromMilliseconds(round(room.walltime * 1000))
        _, queue = queues.settings_of(self._state, self.queue)
        template.command[:] = [
            *(queue.watchbill_command if queue else ()),
            *("join", self._pool, "--name={node_id}", f"--cpu={template.cpu:.9f}"),
            f"--gpus={gpus}",
            *[f"--memory={memory}B"] * bool(memory),
        ]
        request = new_requests.resolve_queue(self._state, template, "")
        request.fingerprint, node = "host", request.prototype
        node.id, node.request_id, node.app = f"n-{seed}", f"host-{seed}", f"hosts.{self._pool}"[:63]
        host = PoolHost(pool=self._pool, kind=room.kind, memory_bytes=memory, strikes=strikes)
        return new_requests.create(self._state, request, NodeRecord(pool_host=host), now)


def room_to_come(state: State, record: NodeRecord) -> Room:
    """Returns what a host will offer once it has joined."""
    node, template = record.node, template_of(state, record)
    total = round(node.cpu * PARTS_OF_A_CPU), record.pool_host.memory_bytes, node.gpus
    walltime, kind = _walltime(template), record.pool_host.kind
    return Room(node.id, total, total, kind=kind, walltime=walltime, time_left=walltime)


def _walltime(template: Template) -> float:
    return template.walltime.ToMilliseconds() / 1000 or math.inf
