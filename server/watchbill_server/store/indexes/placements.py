"""Sums what each host of a pool has been given, as jobs' records change."""

from collections import Counter
from dataclasses import dataclass, field

from watchbill_server.records.records_pb2 import JobRecord
from watchbill_server.store.notifier import ChangeNotifier, Topic
from watchbill_server.store.tables import Row, Table

PARTS_OF_A_CPU = 10**9
"""Whole numbers, since a running sum of floats would drift."""


def host_id(cluster: str, name: str) -> str:
    return f"{cluster}/{name}"


@dataclass
class Load:
    """The ranks on one host that are not known to be gone."""

    tags: Counter[str] = field(default_factory=Counter)
    cpu_parts: int = 0
    memory_bytes: int = 0
    gpus: Counter[str] = field(default_factory=Counter)
    unrecorded: int = 0
    """Ranks that were found after a restore, whose amounts nobody knows."""


class Placements:
    def __init__(self, jobs: Table[JobRecord], notifier: ChangeNotifier) -> None:
        self._loads: dict[str, Load] = {}
        self._notifier = notifier
        jobs.observers.append(self)

    def __getitem__(self, host: str) -> Load:
        return self._loads.get(host) or Load()

    def topic(self, host: str) -> Topic:
        """Returns the topic for the tags of that host's jobs."""
        return (self, host)

    def replace(self, old: Row[JobRecord] | None, new: Row[JobRecord] | None) -> None:
        for row, sign in (new, 1), (old, -1):
            if row and row.value.HasField("pool"):
                self._add(row.id, row.value, sign)

    def _add(self, tag: str, job: JobRecord, sign: int) -> None:
        for rank in job.pool.placements:
            if rank.gone:
                continue
            host = host_id(job.cluster, rank.host)
            load = self._loads[host] = self[host]
            load.cpu_parts += sign * round(job.pool.cpu * PARTS_OF_A_CPU)
            load.memory_bytes += sign * job.pool.memory_bytes
            load.unrecorded += sign * job.unrecorded
            for counter, key in (load.tags, tag), *((load.gpus, gpu) for gpu in rank.gpus):
                counter[key] += sign
                if not counter[key]:
                    del counter[key]
            if not load.tags:
                del self._loads[host]
            self._notifier.publish(self.topic(host), tag)
