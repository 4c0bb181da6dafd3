"""Finds the node whose fixed port a new node waits for."""

from collections.abc import Iterator

from watchbill_server.model import handovers, node_state
from watchbill_server.model.nodes import template_of
from watchbill_server.model.template_groups import templates_of
from watchbill_server.records.records_pb2 import AppRecord, NodeRecord
from watchbill_server.store.state import State


def earlier_users(state: State, record: NodeRecord) -> Iterator[NodeRecord]:
    """Yields the app's live nodes that came to the node's host before it, with the same port."""
    if not (port := template_of(state, record).port):
        return
    for row in state.live_nodes_by_app[record.node.app].values():
        other = row.value
        is_earlier = other.node.host == record.node.host and other.started_at < record.started_at
        if is_earlier and other.runner_id and template_of(state, other).port == port:
            yield other


def leaving_holder(state: State, record: NodeRecord) -> NodeRecord | None:
    """Returns a node that holds the port, if it is stopping or this one may be its successor."""
    for other in earlier_users(state, record):
        if other.node.state == node_state.STOPPING or _may_succeed(state, record, other):
            return other
    return None


def _may_succeed(state: State, record: NodeRecord, old: NodeRecord) -> bool:
    node = record.node
    template = templates_of(state.apps.get(node.app) or AppRecord()).get(node.template)
    if not (template and node.kept and old.node.kept and node.template == old.node.template):
        return False
    expiry = handovers.expiry_of(state, old, template)
    return expiry is not None and expiry.was_due_for(node)
