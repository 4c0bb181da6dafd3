"""Deletes ended nodes and requests from the store, by age and by count."""

from collections.abc import Iterator

from watchbill_server.config import LimitSettings
from watchbill_server.model.node_sets import collect_annotations
from watchbill_server.records.records_pb2 import RequestRecord
from watchbill_server.store.state import ARCHIVE_PREFIX, State
from watchbill_server.store.tables import Txn

_REQUEST_RETENTION = 86400
_PRECANCELLED_RETENTION = 600
_LEAST_KEPT = 5
"""Seconds for which no count pushes out an ended node, so that its waiters learn how it ended."""


def collect(state: State, limits: LimitSettings, now: float) -> Iterator[Txn]:
    """Drops the oldest ended nodes, then the bulk of their requests, and last those requests' ids.

    Each list is read oldest first, and only as far as there is something to drop.
    """
    yield from _ended_nodes(state, limits.ended_nodes, limits.keep_ended, now)
    for key in state.whole_requests[True].keys() - state.nodes_by_request.groups.keys():
        request = state.requests[key]
        if request.expanded == request.count:
            tombstone = RequestRecord(fingerprint=request.fingerprint, emptied_at=now)
            yield Txn().put(state.requests, key, tombstone)
    yield from _tombstones(state, "ended", limits.ended_requests, now - _REQUEST_RETENTION)
    yield from _tombstones(state, "precancelled", None, now - _PRECANCELLED_RETENTION)
    yield from collect_annotations(state)


def _ended_nodes(state: State, most: int, seconds: float, now: float) -> Iterator[Txn]:
    # The ended ranks of a live set stay, and do not count.
    ranks = {rank for key in state.open_sets[True] for rank in state.nodes_by_request[key]}
    ended = state.nodes_by_ended[True]
    surplus = len(ended) - len(ranks & ended.keys()) - most
    for _, row in state.ended_nodes_by_age.after(True, ""):
        age = now - row.value.node.state_since.ToMilliseconds() / 1000
        if age <= seconds and not (surplus > 0 and age > _LEAST_KEPT):
            return
        if row.id not in ranks:
            surplus -= 1
            yield Txn(writes={ARCHIVE_PREFIX + row.id: None}).delete(state.nodes, row.id)


def _tombstones(state: State, kind: str, most: int | None, before: float) -> Iterator[Txn]:
    surplus = 0 if most is None else state.tombstones_by_age.count(kind) - most
    for position, (_, row) in enumerate(state.tombstones_by_age.after(kind, "")):
        if position >= surplus and row.value.emptied_at >= before:
            return
        yield Txn().delete(state.requests, row.id)
