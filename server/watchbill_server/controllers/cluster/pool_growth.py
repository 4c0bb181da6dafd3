"""Requests hosts for a pool's waiting nodes, and gives back those that nothing needs.

All that it goes by is on record, apart from timers. So a new leader carries on where the last was.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from watchbill._shared.backoff import backoff_delay
from watchbill.v1.node_pb2 import Node
from watchbill_server.drivers import RefusedError
from watchbill_server.errors import ServiceError
from watchbill_server.model import crash_loops, grown_hosts, node_state, pools, queues
from watchbill_server.model.tags import random_id
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import (
    Amounts,
    Cause,
    NodeRecord,
    QueueRecord,
    RequestRecord,
)
from watchbill_server.scheduling import growth, host_requests, pool_admission
from watchbill_server.scheduling.capacity import CapacityPendingError, ClusterCapacity
from watchbill_server.scheduling.host_requests import HostRequest
from watchbill_server.scheduling.placement import Demand, Room
from watchbill_server.store.control_loop import Pass
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.state import State, age_of, request_key_of
from watchbill_server.store.tables import Txn

_QUIET, _LONGEST_GATHERING = 0.2, 2.0
"""Seconds for which a host that is not full waits for a further node, and for all of them."""
_CANCEL_AFTER = 1.0
"""Seconds that a queued host keeps its place with no need for it, as while a node is replaced."""
_LONGEST_BACKOFF = 300.0
_RETURNS_WITHIN = 15.0
"""Seconds for which a silent host is counted on, as when a replica restarts."""
_MOST_NEEDS = 200
"""Kinds of waiting nodes that one pass provides for. Later ones wait their turn."""


@dataclass
class _Group:
    """Waiting requests that follow each other, and are alike."""

    first: RequestRecord
    demand: Demand
    jobs: int = 0
    keys: list[str] = field(default_factory=list)


class PoolGrowth:
    """Making one plans a pass. It comes before that pass's admission."""

    def __init__(
        self,
        state: State,
        pool: str,
        current: Pass,
        capacity_of: Callable[[str], ClusterCapacity | None],
    ) -> None:
        self.changes: list[Txn] = []
        self.leaving: set[str] = set()
        """The hosts that it gives back, which must take no node."""
        self.messages: dict[str, str] = {}
        """By request key, why no host has come, where that is more than the usual wait."""
        self._state, self._pool, self._pass, self._capacity_of = state, pool, current, capacity_of
        self._grow = state.clusters[pool].grow
        rows = sorted(state.host_nodes[pool, "live"].values(), key=age_of)
        self._hosts = [row.value for row in rows]
        staying = [one for one in self._hosts if not node_state.is_leaving(one)]
        self._coming = [one for one in staying if not one.pool_host.joined_at]
        # Of hosts that are alike, those that have waited least are the ones to cancel.
        self._coming.sort(key=lambda record: not record.runner_id)
        try:
            forecast = self._request_hosts() if self._grow.max_hosts else growth.Forecast()
        except CapacityPendingError:
            current.requeue_after[""] = _QUIET
            return
        is_short = forecast.is_short or any(
            one.concern.reason == NodeReason.WAITING_FOR_QUOTA for one in self._coming
        )
        for record in staying:
            if record.node.id not in forecast.used:
                self._give_back(record, is_short=is_short)

    def _request_hosts(self) -> growth.Forecast:
        if not (wanted := list(itertools.islice(self._needs(), _MOST_NEEDS))):
            return growth.Forecast()
        state, now = self._state, self._pass.now
        rooms = [*pool_admission.rooms_of(state, self._pool, now), *self._returning()]
        rooms += [host_requests.room_to_come(state, record) for record in self._coming]
        needs = [need for need, _, _ in wanted]
        forecast = growth.forecast(needs, rooms, self._grow.max_hosts - len(self._hosts))
        tried = {record.pool_host.kind for record in self._coming}
        for index, room in forecast.new:
            need, group, host = wanted[index]
            strikes, retry_at = _backoff(self._failures(room.kind))
            if strikes and (now < retry_at or room.kind in tried):
                continue
            if not self._is_gathering(need, room):
                tried.add(room.kind)
                try:
                    self.changes.append(host.create(room, strikes, random_id(9), now))
                except ServiceError as error:
                    self._say(group, f"The pool {self._pool} cannot get a host. {error}")
        return forecast

    def _returning(self) -> Iterator[Room]:
        state, timers = self._state, self._pass.timers
        for host, row in state.hosts_by_cluster[self._pool].items():
            is_silent = pools.condition(state, host) == "silent" and not row.value.draining
            if is_silent and timers.elapsed("awaited", host) < _RETURNS_WITHIN:
                yield pool_admission.room_of(state, host, self._pass.now)

    def _needs(self) -> Iterator[tuple[growth.Need, _Group, HostRequest]]:
        """Yields what waits for hosts that the pool can get, and explains each wait."""
        for group in _waiting(self._state, self._pool):
            try:
                host = HostRequest(self._state, group.first, self._capacity_of)
            except (ServiceError, RefusedError) as error:
                self._say(group, f"The pool {self._pool} cannot get a host. {error}")
                continue
            failure = max(self._failures(group.demand.kind), key=_ended_at, default=None)
            need = growth.Need(group.demand, group.jobs, host.shape, is_failing=bool(failure))
            if never := growth.why_never(need, self._grow.max_hosts):
                message = f"It fits no host that the pool {self._pool} gets from {host.queue}: "
                self._say(group, f"{message}{never}. Ask for less, or change the pool's grow.")
                continue
            if why := _explain(failure, self._coming, group.demand.kind):
                self._say(group, f"Waiting for a host from {host.queue}. {why}")
            yield need, group, host

    def _say(self, group: _Group, message: str) -> None:
        self.messages.update(dict.fromkeys(group.keys, message))

    def _failures(self, kind: str) -> list[NodeRecord]:
        """Returns the hosts of a kind that have failed lately, since a live one last joined."""
        joins = (one.pool_host.joined_at for one in self._hosts if one.pool_host.kind == kind)
        since = max((self._pass.now - 2 * _LONGEST_BACKOFF, *joins))
        failed = (row.value for row in self._state.host_nodes[self._pool, "failed"].values())
        return [one for one in failed if one.pool_host.kind == kind and _ended_at(one) > since]

    def _is_gathering(self, need: growth.Need, room: Room) -> bool:
        """Whether a host may yet be made larger, since nodes are often requested one by one."""
        if room.total == need.shape.host("", need.demand, 2**31).total:
            return False
        timers, self._pass.requeue_after[""] = self._pass.timers, _QUIET / 2
        quiet = timers.elapsed("no further node", room.kind, room.total)
        return timers.elapsed("gathering", room.kind) < _LONGEST_GATHERING and quiet < _QUIET

    def _give_back(self, record: NodeRecord, *, is_short: bool) -> None:
        state, name = self._state, record.node.id
        host = state.hosts.get(key := host_id(self._pool, name))
        if state.placements[key].tags:
            return
        # While the pool can get no further host, one that suits no waiting node is in the way.
        kept_for = self._grow.idle if host and not is_short else _CANCEL_AFTER
        if self._pass.timers.elapsed("unneeded", name) < kept_for:
            return
        why = "Its pool no longer needs it."
        self.changes.append(grown_hosts.give_back(state, record, why, self._pass.now))
        self.leaving.add(name)


def _waiting(state: State, pool: str) -> list[_Group]:
    """Returns the pending jobs that the totals of the pool's own queues would admit."""
    groups: list[_Group] = []
    used: dict[str, Amounts] = {}
    for request, nodes in state.pending_nodes.by_request(pool):
        demand, queue = pool_admission.demand_of(state, request), request.template.queue
        jobs = len(nodes) // demand.size
        if (settings := queues.settings_of(state, queue)[1]) and settings.total.ListFields():
            before = used.get(queue, state.usage[queue])
            used[queue] = queues.add([before, queues.amounts_of(request.prototype, len(nodes))])
            jobs = _most_within(settings, before, request.prototype, len(nodes)) // demand.size
        if jobs and not (groups and groups[-1].demand == demand):
            groups.append(_Group(request, demand))
        if jobs:
            groups[-1].jobs += jobs
            groups[-1].keys.append(request_key_of(request.prototype))
    return groups


def _most_within(queue: QueueRecord, used: Amounts, node: Node, count: int) -> int:
    def is_over(nodes: int) -> bool:
        return bool(queues.over_total(queues.add([used, queues.amounts_of(node, nodes)]), queue))

    return bisect.bisect_left(range(1, count + 1), True, key=is_over)


def _backoff(failures: Sequence[NodeRecord]) -> tuple[int, float]:
    """Returns the failures in a row, and when the next host is due."""
    if not failures:
        return 0, -math.inf
    strikes = max(one.pool_host.strikes for one in failures) + 1
    return strikes, max(map(_ended_at, failures)) + backoff_delay(strikes, 1, _LONGEST_BACKOFF)


def _explain(failure: NodeRecord | None, coming: Sequence[NodeRecord], kind: str) -> str:
    if failure:
        node = failure.node
        message = f"The last one, {node.id}, failed ({node.reason}), and another is tried with "
        return crash_loops.with_log(f"{message}backoff: {node.message[:400]}", node)
    first = next((one.concern for one in coming if one.pool_host.kind == kind), Cause())
    return first.message


def _ended_at(record: NodeRecord) -> float:
    return record.node.state_since.ToMilliseconds() / 1000
