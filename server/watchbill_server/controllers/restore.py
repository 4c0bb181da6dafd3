"""Starts a new epoch after etcd was restored from a snapshot."""

import copy
from collections.abc import Iterator

from watchbill_server.model import node_state
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause
from watchbill_server.store.state import ONLY, State, request_key_of
from watchbill_server.store.tables import Txn


def begin_epoch(state: State, epoch: str, now: float) -> Iterator[Txn]:
    """Fails what the snapshot shows as pending, since it may have run, and changes the epoch."""
    cause = Cause(
        reason=NodeReason.RESTORED,
        message="The store was restored from before it started, so it may have run already. "
        "See `watchbill jobs --unrecorded`, then reconstruct it or request another.",
    )
    for group in state.unexpanded_requests.groups.values():
        for row in group.values():
            request = copy.copy(row.value)
            request.count = request.expanded
            yield Txn().put(state.requests, row.id, request)
    # A node that the snapshot shows as on its way may have become ready before its deadline.
    for key in {request_key_of(node.value.node) for node in state.nodes_by_ended[False].values()}:
        request = copy.copy(state.requests[key])
        if 0 < request.deadline <= now:
            request.deadline = 0
            yield Txn().put(state.requests, key, request)
    for node in state.nodes_by_ended[False].values():
        if node.value.node.state == node_state.PENDING:
            yield write_node(state, node_state.end(node.value, cause, now))
    # A slot may have been given a node since. If not, its runner is dismissed when it calls.
    for slots in state.slots_by_cluster.groups.values():
        for slot in slots.values():
            job = copy.copy(slot.value)
            job.ClearField("slot")
            job.unrecorded = True
            yield Txn().put(state.jobs, slot.id, job)
    if state.installation.epoch != epoch:
        installation = copy.copy(state.installation)
        installation.epoch = epoch
        yield Txn().put(state.installations, ONLY, installation)
