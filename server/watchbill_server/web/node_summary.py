"""Groups nodes by app, queue, state and reason, so that a view is cheap at any size. No I/O."""

from collections.abc import Mapping
from typing import NamedTuple

from watchbill.v1.node_pb2 import NodeState
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.state import State
from watchbill_server.store.tables import Row

STATE_NAMES = {
    number: name.removeprefix("NODE_STATE_").lower() for name, number in NodeState.items() if number
}


class Condition(NamedTuple):
    app: str
    queue: str
    state: str
    reason: str


class NodeSummary:
    def __init__(self, state: State) -> None:
        self._index = state.nodes.index(_condition_of)
        for row in state.nodes.rows.values():
            self._index.replace(None, row)

    def groups(self, app: str = "") -> dict[Condition, Mapping[str, Row[NodeRecord]]]:
        """Returns the groups. Within each, the node that was written last comes last."""
        return {key: rows for key, rows in self._index.groups.items() if app in ("", key.app)}


def _condition_of(row: Row[NodeRecord]) -> Condition:
    node = row.value.node
    state = STATE_NAMES.get(node.state, "unspecified")
    return Condition(node.app, node.queue, state, row.value.concern.reason or node.reason)
