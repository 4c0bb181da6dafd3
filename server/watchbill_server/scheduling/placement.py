"""Chooses the hosts and GPUs for a pool's jobs. It knows no records, and does no I/O."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from watchbill._shared.values import format_duration, format_memory
from watchbill_server.store.indexes.placements import PARTS_OF_A_CPU


@dataclass(frozen=True)
class Demand:
    """One job. Amounts are for each rank."""

    cpu: float
    memory_bytes: int = 0
    gpus: int = 0
    size: int = 1
    per_host: int = 0
    resources: Mapping[str, str] = field(default_factory=dict)
    preferred_hosts: Sequence[str] = ()
    kind: str = ""
    """Stands for the site settings that its host's own job must have."""
    walltime: float = 0
    notice: float = 0
    """How long before its host's end it would be warned, drained or replaced."""

    @property
    def amounts(self) -> tuple[int, int, int]:
        return max(round(self.cpu * PARTS_OF_A_CPU), 1), self.memory_bytes, self.gpus


@dataclass(frozen=True)
class Room:
    """One host. Its amounts are parts of a CPU, bytes and GPUs."""

    name: str
    total: tuple[int, ...]
    free: tuple[int, ...]
    """Below 0 where more is held for waiting jobs than there is."""
    free_gpus: tuple[str, ...] = ()
    resources: Mapping[str, str] = field(default_factory=dict)
    kind: str = ""
    walltime: float = math.inf
    time_left: float = math.inf

    def suits(self, demand: Demand) -> bool:
        # A job that names no walltime still starts on no host that is about to end.
        needed = demand.walltime or min(demand.notice + self.walltime / 10, self.walltime)
        has_time = self.kind == demand.kind and self.time_left >= needed
        return has_time and demand.resources.items() <= self.resources.items()

    def holds(self, demand: Demand) -> int:
        """Returns how many of the job's ranks could go here."""
        if not self.suits(demand):
            return 0
        counts = (
            free // need for free, need in zip(self.free, demand.amounts, strict=True) if need
        )
        return max(min(demand.per_host or demand.size, demand.size, *counts), 0)

    def less(self, demand: Demand, ranks: int) -> "Room":
        pairs = zip(self.free, demand.amounts, strict=True)
        return dataclasses.replace(self, free=tuple(free - need * ranks for free, need in pairs))

    def idle(self) -> "Room":
        return dataclasses.replace(self, free=self.total)


Rank = tuple[str, tuple[str, ...]]
"""A host's name, and the GPUs that are the rank's own."""


def place(demand: Demand, rooms: Sequence[Room]) -> tuple[list[Rank], Sequence[Room]]:
    """Returns a place for every rank or for none, and the rooms after that."""
    ranks: list[Rank] = []
    after = {room.name: room for room in rooms}
    for room, count in _shares(demand, rooms):
        gpus, each = room.free_gpus, demand.gpus
        ranks += [(room.name, gpus[one * each : (one + 1) * each]) for one in range(count)]
        rest = gpus[count * each :]
        after[room.name] = dataclasses.replace(room.less(demand, count), free_gpus=rest)
    return ranks, list(after.values())


def hold(demand: Demand, rooms: Sequence[Room]) -> Sequence[Room]:
    """Returns what later jobs may use, which is nothing that this waiting one could."""
    return [room.less(demand, room.idle().holds(demand)) for room in rooms]


def why_never(demand: Demand, rooms: Sequence[Room]) -> str:
    """Says, as a clause, why the job would not fit even if these hosts were idle."""
    if _shares(demand, idle := [room.idle() for room in rooms]):
        return ""
    if demand.walltime > (longest := max(room.time_left for room in rooms)):
        needed, left = format_duration(demand.walltime), format_duration(longest)
        return f"it needs a walltime of {needed}, and none has more than {left}"
    if not (suited := [room for room in idle if room.suits(demand)]):
        wanted = ", ".join(f"{name}={value}" for name, value in sorted(demand.resources.items()))
        return f"none has {wanted[:300]}"
    those = "of those with its resources " if len(suited) < len(idle) else ""
    shown = (_format_cpu, format_memory, "{} GPU".format)
    for index, (need, show) in enumerate(zip(demand.amounts, shown, strict=True)):
        if need > (most := max(room.total[index] for room in suited)):
            return f"it needs {show(need)}, and the largest {those}has {show(most)}"
    if not (count := sum(room.holds(demand) for room in suited)):
        return f"none {those}has its CPUs, memory and GPUs together"
    if demand.per_host:
        return f"too few can take {demand.per_host} of its {demand.size} ranks each"
    return f"together they hold {count} of its {demand.size} ranks"


def _format_cpu(parts: float) -> str:
    return f"{parts / PARTS_OF_A_CPU:g} CPU"


def _shares(demand: Demand, rooms: Sequence[Room]) -> list[tuple[Room, int]]:
    """Returns how many ranks each host takes, in the order of the ranks. Empty if some are left."""
    counts = {room.name: room.holds(demand) for room in rooms}

    def order(room: Room) -> tuple[object, ...]:
        return (
            room.name not in demand.preferred_hosts,
            -counts[room.name],  # A set spans as few hosts as it can.
            bool(room.total[2]) and not demand.gpus,
            room.free == room.total,  # An idle host stays so, and can be given back.
            room.free,
            room.name,
        )

    shares, left = [], demand.size
    usable = sorted((room for room in rooms if counts[room.name]), key=order)
    # With per_host, every host but the last takes exactly so many.
    for room in usable:
        if left and counts[room.name] >= demand.per_host and left >= demand.per_host:
            shares.append((room, count := min(counts[room.name], left)))
            left -= count
    taken = {room.name for room, _ in shares}
    last = next((r for r in usable if r.name not in taken and counts[r.name] >= left), None)
    if left and last and left < demand.per_host:
        return [*shares, (last, left)]
    return [] if left else shares
