"""The jobs that may need something done, so that a pass costs nothing for those that do not."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from watchbill_server.controllers.cluster.observed import Poll
from watchbill_server.records.records_pb2 import Holder, JobRecord, NodeRecord
from watchbill_server.store.state import State, cluster_of
from watchbill_server.store.stream_owners import tag_of_holder
from watchbill_server.store.tables import Row


@dataclass(frozen=True)
class _Hook:
    hear: Callable[[Row[Any]], None]

    def replace(self, old: Row[Any] | None, new: Row[Any] | None) -> None:
        for row in filter(None, (old, new)):
            self.hear(row)


class DirtyJobs:
    """A job comes on it when anything that its plan rests on changes. Only a plan takes it off."""

    def __init__(self, state: State, cluster: str) -> None:
        self.tags = set(state.jobs_by_cluster[cluster])
        self.tags.update(row.value.job for row in state.live_nodes_by_cluster[cluster].values())
        self.tags.discard("")
        self.arrivals: Counter[str] = Counter()
        """By queue. It moves whenever a node there is on its way."""
        self._state = state
        self._cluster = cluster
        self._poll: Poll | None = None
        self._error = ""

    @contextlib.contextmanager
    def following(self) -> Iterator["DirtyJobs"]:
        state = self._state
        with (
            state.jobs.observed_by(_Hook(self._hear_job)),
            state.nodes.observed_by(_Hook(self._hear_node)),
            state.holders.observed_by(_Hook(self._hear_holder)),
        ):
            yield self

    def on_poll(self, poll: Poll | None, error: str) -> None:
        if error != self._error:
            self.tags.update(self._state.jobs_by_cluster[self._cluster])
            self._error = error
        if poll is self._poll:
            return
        before, now = (one.observed if one else {} for one in (self._poll, poll))
        self.tags.update(before.keys() - now.keys())
        self.tags.update(tag for tag, seen in now.items() if seen != before.get(tag))
        self._poll = poll

    def _hear_job(self, row: Row[JobRecord]) -> None:
        if row.value.cluster == self._cluster:
            self.tags.add(row.id)

    def _hear_node(self, row: Row[NodeRecord]) -> None:
        record = row.value
        if record.job and cluster_of(record.node.queue) == self._cluster:
            self.tags.add(record.job)
            self.arrivals[record.node.queue] += not record.was_ready

    def _hear_holder(self, row: Row[Holder]) -> None:
        if (tag := tag_of_holder(row.id)) in self._state.jobs_by_cluster[self._cluster]:
            self.tags.add(tag)
