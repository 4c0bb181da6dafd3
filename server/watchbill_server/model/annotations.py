"""A set's annotations. Each has a key of its own, since all its ranks may write at once. No I/O."""

import hashlib
from collections.abc import Iterator, Mapping

from watchbill_server.records.records_pb2 import Annotation
from watchbill_server.store.state import State
from watchbill_server.store.tables import Change


def annotations_of(state: State, set_id: str) -> dict[str, str]:
    return {row.value.key: row.value.value for row in state.annotations_by_set[set_id].values()}


def annotate(state: State, set_id: str, given: Mapping[str, str]) -> Iterator[Change]:
    """An empty value removes its key."""
    for key, value in given.items():
        row_id = f"{set_id}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"
        wanted = Annotation(key=key, value=value) if value else None
        if state.annotations.get(row_id) != wanted:
            table = state.annotations
            yield Change().put(table, row_id, wanted) if wanted else Change().delete(table, row_id)


def forget_annotations(state: State) -> Iterator[Change]:
    for set_id in state.annotations_by_set.groups.keys() - state.requests_by_set.groups.keys():
        for row_id in state.annotations_by_set[set_id]:
            yield Change().delete(state.annotations, row_id)
