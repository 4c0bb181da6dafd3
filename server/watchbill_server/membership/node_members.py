"""Applies a node's labels, health and drain to the members that its program registers itself."""

import copy

from watchbill.v1 import member_pb2 as pb
from watchbill.v1.app_pb2 import Template
from watchbill.v1.node_pb2 import NODE_STATE_READY, NODE_STATE_STOPPING, Node
from watchbill_server.reasons import NodeReason
from watchbill_server.store.member_keys import member_id
from watchbill_server.store.state import State, request_key_of
from watchbill_server.store.tables import Txn


def imposed_state(node: Node, template: Template) -> pb.MemberState.ValueType | None:
    """Returns the state that the node's members have in place of ready, if any."""
    if node.reason == NodeReason.UNHEALTHY:
        return pb.MEMBER_STATE_STARTING
    is_stopping = node.state == NODE_STATE_STOPPING or node.reason == NodeReason.RESTARTING
    if node.reason == NodeReason.DRAINING or (is_stopping and template.HasField("drain")):
        return pb.MEMBER_STATE_DRAINING
    return None


def as_listed(state: State, member: pb.Member) -> pb.Member:
    """Returns a registering member as it is stored. Its own labels outrank its node's."""
    record = state.nodes.get(member.node_id)
    if not record or not (request := state.requests.get(request_key_of(record.node))):
        return member
    listed = copy.copy(member)
    listed.labels.update({**request.template.labels, **member.labels})
    # A fresh process may register before its runner has reported its start.
    if member.state == pb.MEMBER_STATE_READY and record.node.reason != NodeReason.RESTARTING:
        listed.state = imposed_state(record.node, request.template) or member.state
    return listed


def follow(state: State, before: Node, after: Node, template: Template) -> Txn:
    """Moves those members out of the ready lists with their node, and back with it."""
    change = Txn()
    old, new = imposed_state(before, template), imposed_state(after, template)
    is_back = before.state == after.state == NODE_STATE_READY
    if old == new or not (new or is_back):
        return change
    for row in state.members_by_node[after.id].values():
        if row.lease and row.value.state == (old or pb.MEMBER_STATE_READY):
            moved = copy.copy(row.value)
            moved.state = new or pb.MEMBER_STATE_READY
            change.delete(state.members, row.id)
            change.put(state.members, member_id(moved), moved, row.lease)
    return change
