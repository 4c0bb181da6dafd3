"""A set's annotations. Each has a key of its own, since all its ranks may write at once. No I/O."""

import hashlib
from collections.abc import Iterator, Mapping

from watchbill_server.records.records_pb2 import Annotation
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn


def annotations_of(state: State, set_id: str) -> dict[str, str]:
    return {row.value.key: row.value.value for row in state.annotations_by_set[set_id].values()}


def annotate(state: State, set_id: str, given: Mapping[str, str]) -> Iterator[Txn]:
    """An empty value removes its key."""
    for key, value in given.items():
        row_id = f"{set_id}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        wanted = Annotation(key=key, value=value) if value else None
        if state.annotations.get(row_id) != wanted:
            table = state.annotations
            yield Txn().put(table, row_id, wanted) if wanted else Txn().delete(table, row_id)


def collect_garbage(state: State) -> Iterator[Txn]:
    for set_id in state.annotations_by_set.groups.keys() - state.requests_by_set.groups.keys():
        for row_id in state.annotations_by_set[set_id]:
            yield Txn().delete(state.annotations, row_id)
