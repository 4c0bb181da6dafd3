"""Places ranks on the dummy driver's hosts, which are numbered from 0."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple


class Shape(NamedTuple):
    """What a job needs. Slots and GPUs are for each rank."""

    slots: int = 1
    gpus: int = 0
    size: int = 1
    per_host: int | None = None
    preferred: Sequence[int] = ()

    @property
    def together(self) -> int:
        """How many ranks a host must have room for, to be of use."""
        return min(self.per_host or 1, self.size)


class Hosts:
    def __init__(self, count: int, slots: int, gpus: int) -> None:
        self._count, self._slots, self._gpus = count, slots, gpus
        self.free_slots, self.free_gpus = [slots] * count, [gpus] * count
        # Until something is given back, the search for each need goes on where it stopped.
        self._first_with_room: dict[tuple[int, int], int] = {}

    def infeasible_reason(self, shape: Shape) -> str | None:
        """Says why a job would not fit even if every host were free."""
        if shape.slots > self._slots:
            return f"cpu: {shape.slots} slots are needed, and a host has {self._slots}."
        if shape.gpus > self._gpus:
            return f"gpus: {shape.gpus} are needed, and a host has {self._gpus}."
        room = _room(shape, self._slots, self._gpus)
        if shape.together > room:
            return f"per_host: {shape.together} is too many, since a host holds {room} such ranks."
        if (needed := math.ceil(shape.size / (shape.per_host or room))) > self._count:
            return f"count: {shape.size} such ranks need {needed} hosts, of {self._count} in all."
        return None

    def take(self, shape: Shape) -> tuple[int, ...]:
        """Reserves and returns a host for each rank, or nothing if they do not all fit."""
        preferred = [host for host in shape.preferred if host < self._count]
        others = (host for host in range(self._first(shape), self._count) if host not in preferred)
        chosen: list[int] = []
        for host in itertools.chain(preferred, others):
            left = shape.size - len(chosen)
            room = _room(shape, self.free_slots[host], self.free_gpus[host])
            if room >= shape.together or (shape.per_host and room >= left):
                chosen += [host] * min(shape.per_host or room, left)
            if len(chosen) == shape.size:
                self._add(shape, chosen, -1)
                return tuple(chosen)
        return ()

    def give_back(self, shape: Shape, hosts: Sequence[int]) -> None:
        self._add(shape, hosts, 1)
        self._first_with_room.clear()

    def _first(self, shape: Shape) -> int:
        host = self._first_with_room.get((shape.slots, shape.gpus), 0)
        while host < self._count and not _room(shape, self.free_slots[host], self.free_gpus[host]):
            host += 1
        self._first_with_room[shape.slots, shape.gpus] = host
        return host

    def _add(self, shape: Shape, hosts: Sequence[int], sign: int) -> None:
        for host in hosts:
            self.free_slots[host] += sign * shape.slots
            self.free_gpus[host] += sign * shape.gpus


def _room(shape: Shape, slots: int, gpus: int) -> int:
    """Counts the ranks that fit in these slots and GPUs."""
    return min(slots // shape.slots, gpus // shape.gpus if shape.gpus else slots)
