"""Sums the resources of each queue's jobs, as their records change."""

from collections import Counter, defaultdict

from watchbill_server.records.records_pb2 import Amounts, JobRecord
from watchbill_server.store.tables import Row, Table

_PARTS_OF_A_CPU = 10**9
"""Whole numbers, since a running sum of floats would drift."""


class Usage:
    """The resources in use, by queue. Every recorded job counts, whatever its state."""

    def __init__(self, jobs: Table[JobRecord]) -> None:
        self._sums: dict[str, Counter[str]] = defaultdict(Counter)
        jobs.observers.append(self)

    def __getitem__(self, queue: str) -> Amounts:
        sums = self._sums[queue]
        return Amounts(
            nodes=sums["nodes"],
            cpu=sums["cpu"] / _PARTS_OF_A_CPU,
            memory_bytes=min(sums["memory_bytes"], 2**63 - 1),
            gpus=sums["gpus"],
        )

    def replace(self, old: Row[JobRecord] | None, new: Row[JobRecord] | None) -> None:
        for row, sign in (old, -1), (new, 1):
            if row:
                sums, amounts = self._sums[row.value.queue], row.value.amounts
                sums["nodes"] += sign * amounts.nodes
                sums["cpu"] += sign * round(amounts.cpu * _PARTS_OF_A_CPU)
                sums["memory_bytes"] += sign * amounts.memory_bytes
                sums["gpus"] += sign * amounts.gpus
