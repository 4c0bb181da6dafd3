"""Decides which hosts a pool needs for its waiting jobs. It knows no records, and does no I/O."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from watchbill_server.scheduling import placement
from watchbill_server.scheduling.placement import Demand, Room
from watchbill_server.store.indexes.placements import PARTS_OF_A_CPU

USUAL_CPUS = 32
"""The most for a host of no fixed size, unless one node needs more. A larger job waits longer."""


@dataclass(frozen=True)
class Shape:
    """What a new host may be. Amounts are as a Room's."""

    fixed: tuple[int, ...] = (0, 0, 0)
    """Where one is 0, the host gets what its nodes need."""
    most: tuple[float, ...] = (math.inf, math.inf, math.inf)
    most_ranks: float = math.inf
    walltime: float = 0
    longest_walltime: float = math.inf

    def ranks(self, demand: Demand) -> int:
        """Returns how many ranks a full host takes. It is 1 even if that one does not fit."""
        limits = [own or most for own, most in zip(self.fixed, self.most, strict=True)]
        if not self.fixed[0]:
            usual = max(USUAL_CPUS * PARTS_OF_A_CPU, demand.per_host * demand.amounts[0])
            limits[0] = min(limits[0], usual)
        pairs = zip(limits, demand.amounts, strict=True)
        return max(int(min(self.most_ranks, *(most / need for most, need in pairs if need))), 1)

    def host(self, name: str, demand: Demand, ranks: int) -> Room:
        """Returns a new host for as many of so many ranks as one takes."""
        full = self.ranks(demand)
        if demand.size > 1:
            ranks = math.ceil(demand.size / math.ceil(demand.size / full))
        count = full if self.fixed[0] else min(full, demand.per_host or ranks, ranks)
        parts = zip(self.fixed, demand.amounts, self.most, strict=True)
        total = tuple(own or int(min(need * count, most)) for own, need, most in parts)
        # Twice as long, so that a node can follow one that ends early.
        walltime = self.walltime or min(2 * demand.walltime, self.longest_walltime) or math.inf
        return Room(name, total, total, kind=demand.kind, walltime=walltime, time_left=walltime)


class Need(NamedTuple):
    """Waiting jobs that are alike."""

    demand: Demand
    jobs: int
    shape: Shape
    is_failing: bool = False
    """Its last host has failed, so it gets new ones for one job at most."""


@dataclass
class Forecast:
    new: list[tuple[int, Room]] = field(default_factory=list)
    """The hosts to request, each with the index of the need that it is shaped for."""
    used: set[str] = field(default_factory=set)
    """The hosts that waiting jobs will go to."""
    is_short: bool = False
    """Whether max_hosts keeps a job waiting."""


def why_never(need: Need, max_hosts: int) -> str:
    """Says, as a clause, why no hosts that the pool can get would hold one of the jobs."""
    demand = need.demand
    count = min(max_hosts, demand.size)
    hosts = [need.shape.host(str(number), demand, demand.size) for number in range(count)]
    return placement.why_never(demand, hosts)


def forecast(needs: Sequence[Need], rooms: Sequence[Room], allowed: int) -> Forecast:
    """Places the jobs in turn on `rooms`, the earlier ones first, and on `allowed` new hosts."""
    result, after = Forecast(), list(rooms)
    for index, need in enumerate(needs):
        fill = _fill_with_sets if need.demand.size > 1 else _fill_with_nodes
        count = len(after)
        fill(need, after, allowed - len(result.new), result)
        result.new += [(index, room) for room in after[count:]]
    result.new = [(index, room) for index, room in result.new if room.name in result.used]
    return result


def _fill_with_nodes(need: Need, rooms: list[Room], allowed: int, result: Forecast) -> None:
    demand, left, at = need.demand, need.jobs, 0
    most = len(rooms) + (min(allowed, 1) if need.is_failing else allowed)
    while left and at < max(most, len(rooms)):
        if at == len(rooms):
            rooms.append(need.shape.host(f"new {at}", demand, left))
        if count := rooms[at].holds(dataclasses.replace(demand, size=left, per_host=0)):
            rooms[at], left = rooms[at].less(demand, count), left - count
            result.used.add(rooms[at].name)
        at += 1
    result.is_short |= bool(left) and not (need.is_failing and allowed > 0)


def _fill_with_sets(need: Need, rooms: list[Room], allowed: int, result: Forecast) -> None:
    demand, first, most = need.demand, len(rooms), len(rooms) + allowed
    for _ in range(need.jobs):
        if need.is_failing and len(rooms) > first:
            return
        trial = list(rooms)
        while not (placed := placement.place(demand, trial))[0] and len(trial) < most:
            trial.append(need.shape.host(f"new {len(trial)}", demand, demand.size))
        if ranks := placed[0]:
            rooms[:] = placed[1]
        else:
            # It may still fit once the nodes that are ahead of it have ended.
            ranks, _ = placement.place(demand, [room.idle() for room in trial])
            rooms[:] = placement.hold(demand, trial) if ranks else rooms
        result.used.update(name for name, _ in ranks)
        if not placed[0]:
            result.is_short = True
            return
