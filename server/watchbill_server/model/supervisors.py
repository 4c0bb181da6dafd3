"""Chooses the address that a node is given as `{supervisor}`."""

import zlib

from watchbill.v1.member_pb2 import ROLE_SUPERVISOR
from watchbill.v1.node_pb2 import Node
from watchbill_server.membership.queries import supervisor_addresses
from watchbill_server.store.state import State


def supervisor_for(state: State, node: Node) -> str:
    """Returns a ready supervisor, if there is one. Workers spread over them, and keep to one."""
    return max(
        _lasting_supervisors(state, node.app),
        key=lambda one: zlib.crc32(f"{node.id}{one}".encode()),
        default="",
    )


def present_addresses(state: State, app: str) -> set[str]:
    """Returns the addresses of the app's supervisors, whether or not they are ready."""
    members = state.members_by_group[app, ROLE_SUPERVISOR].values()
    nodes = state.live_supervisors_by_app[app].values()
    return {row.value.address for row in members} | {row.value.node.address for row in nodes}


def _lasting_supervisors(state: State, app: str) -> list[str]:
    """Returns the ready supervisors, less the oldest managed ones above the count."""
    addresses = supervisor_addresses(state, app)
    members = (row.value for row in state.members_by_group[app, ROLE_SUPERVISOR].values())
    kept = sorted(
        (record.node.created_at.ToMilliseconds(), member.address)
        for member in members
        if (record := state.nodes.get(member.node_id))
        and record.HasField("keeping")
        and member.address in addresses
    )
    count = state.apps[app].supervisor.count if app in state.apps.rows else 0
    ending = {address for _, address in kept[: -count or None]}
    return [one for one in addresses if one not in ending] or addresses
