"""Finds and writes node records."""

from collections.abc import Sequence

from watchbill.v1 import member_pb2
from watchbill.v1.app_pb2 import Template
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.membership import node_members
from watchbill_server.model import node_events, node_state
from watchbill_server.records.records_pb2 import NodeRecord, RequestRecord
from watchbill_server.store.member_keys import member_id, member_key
from watchbill_server.store.state import State, has_ended, request_key_of
from watchbill_server.store.tables import Txn

_MEMBER_STATES = {
    node_state.STARTING: member_pb2.MEMBER_STATE_STARTING,
    node_state.READY: member_pb2.MEMBER_STATE_READY,
    node_state.STOPPING: member_pb2.MEMBER_STATE_DRAINING,
}


def find_node(state: State, app: str, name: str) -> NodeRecord:
    """Finds a node by id, or by address within an app. A live one comes before ended ones."""
    record = state.nodes.get(name)
    if record and app in ("", record.node.app):
        return record
    if rows := state.nodes_by_address[app, name].values():
        return max(rows, key=lambda row: (not has_ended(row.value.node), row.revision)).value
    where = f" in the app {app!r}" if app else ""
    raise ServiceError(
        Reason.NODE_NOT_FOUND,
        f"There is no node {name!r}{where}. See `watchbill ls --all` for the nodes that are kept.",
    )


def request_of(state: State, record: NodeRecord) -> RequestRecord:
    return state.requests[request_key_of(record.node)]


def template_of(state: State, record: NodeRecord) -> Template:
    return request_of(state, record).template


def write_node(state: State, record: NodeRecord, since: Sequence[NodeRecord] = ()) -> Txn:
    """Stores a node with its events and its public member key. Every write of a node is made here.

    `since` has the states that led here, if one transaction takes the node through several. The
    member key has no lease, since a node outlives any replica.
    """
    node = record.node
    if (stored := state.nodes.get(node.id)) == record:
        return Txn()
    change = Txn().put(state.nodes, node.id, record)
    earlier: Sequence[NodeRecord | None] = since or (stored,)
    for before, after in zip(earlier, [*since[1:], record], strict=True):
        change.report(
            *node_events.for_transition(before, after, lambda: template_of(state, record))
        )
    if stored and node.id in state.members_by_node.groups:
        change.include(node_members.follow(state, stored.node, node, template_of(state, record)))
    ours = {row.id for row in state.members_by_node[node.id].values() if not row.lease}
    member = _member_for(state, record)
    # A program that has registered the address itself keeps it.
    if member and state.members_by_key[member_key(member)].keys() <= ours:
        if member_id(member) not in ours:
            change.put(state.members, member_id(member), member)
        ours.discard(member_id(member))
    for row_id in ours:
        change.delete(state.members, row_id)
    return change


def _member_for(state: State, record: NodeRecord) -> member_pb2.Member | None:
    node = record.node
    if not node.address or node.state not in _MEMBER_STATES:
        return None
    template = template_of(state, record)
    if record.listing == record.LISTING_REMOVED or template.ready == "self":
        return None
    imposed = node.state == node_state.READY and node_members.imposed_state(node, template)
    return member_pb2.Member(
        app=node.app,
        role=node.role,
        address=node.address,
        state=imposed or _MEMBER_STATES[node.state],
        labels=template.labels,
        node_id=node.id,
    )
