"""Waits until nodes and sets are ready or have ended, and turns a failure into an error."""

import functools
import math
import time
from collections.abc import Sequence

from watchbill.v1.node_pb2 import Node
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import node_sets, node_state, requests
from watchbill_server.model.nodes import find_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.scheduling import leaderless
from watchbill_server.store.state import State

STOP_TIMEOUT = 60.0
"""Seconds that a call waits for nodes to stop, since their scheduler may be down for long."""
_TAIL_IN_ERROR = 600


async def until_ready(state: State, node_id: str) -> NodeRecord:
    """Returns the node once it is ready. If it ends first, raises why once it is gone."""
    waiting = (node_state.PENDING, node_state.SUBMITTED, node_state.STARTING)

    def settled() -> bool:
        record = find_node(state, "", node_id)
        return record.node.state not in waiting and not node_state.may_restart(record)

    await state.notifier.until(settled, state.nodes.topic(node_id))
    record = find_node(state, "", node_id)
    if record.node.state == node_state.STOPPING:
        await until_ended(state, [node_id])
        record = find_node(state, "", node_id)
    if node_state.is_ready_or_succeeded(record):
        return record
    raise failure(record)


async def until_set(state: State, key: str, *, complete: bool) -> None:
    """Waits until a set is ready, or raises why it cannot be. With `complete`, until its end."""

    def settled() -> bool:
        nodes = requests.nodes_of(state, key)
        if complete:
            return node_sets.is_complete(nodes)
        whole = key not in state.unexpanded_requests[key.partition("/")[0]]
        return (whole and node_sets.is_ready(nodes)) or any(map(_has_failed, nodes))

    await state.notifier.until(settled, state.nodes_by_request.topic(key))
    nodes = requests.nodes_of(state, key)
    if not (complete or node_sets.is_ready(nodes)):
        await until_ended(state, [record.node.id for record in nodes])
        nodes = requests.nodes_of(state, key) or nodes
        raise failure(
            node_sets.root_cause_rank(nodes) or next(filter(_has_failed, nodes), nodes[0])
        )


async def until_ended(state: State, node_ids: list[str], timeout: float = STOP_TIMEOUT) -> None:
    """Waits until the nodes have ended. Then raises if one cannot, for lack of a leader."""
    deadline = time.monotonic() + timeout
    for node_id in node_ids:
        await state.notifier.until(
            functools.partial(_is_gone_or_stuck, state, node_id),
            state.nodes.topic(node_id),
            timeout=deadline - time.monotonic() if timeout < math.inf else None,
        )
    leaderless.require_stoppable(state, filter(None, map(state.nodes.get, node_ids)))


async def until_attempt_ended(state: State, seen: Sequence[NodeRecord]) -> None:
    """Waits until each of the nodes has ended, or has been queued again."""

    def is_over(node: Node) -> bool:
        record = find_node(state, "", node.id)
        return record.node.incarnation > node.incarnation or _is_gone_or_stuck(state, node.id)

    deadline = time.monotonic() + STOP_TIMEOUT
    for record in seen:
        await state.notifier.until(
            functools.partial(is_over, record.node),
            state.nodes.topic(record.node.id),
            timeout=deadline - time.monotonic(),
        )
    leaderless.require_stoppable(state, [find_node(state, "", one.node.id) for one in seen])


async def until_dropped_are_gone(state: State, app: str) -> None:
    nodes = (row.value.node for row in state.live_nodes_by_app[app].values())
    await until_ended(state, [n.id for n in nodes if n.kept and n.state == node_state.STOPPING])


def _is_gone_or_stuck(state: State, node_id: str) -> bool:
    row = state.nodes_by_ended[False].get(node_id)
    return row is None or leaderless.is_stuck(state, row.value)


def failure(record: NodeRecord) -> ServiceError:
    """Builds the error for a node that ended or was released before it was ready."""
    node = record.node
    if node.reason in node_state.RELEASES:
        what = f"set {node.node_set}" if node.node_set else f"node {node.id}"
        message = f"The {what} is no longer wanted. {node.message} Request another."
        return ServiceError(Reason.NODE_RELEASED, message, node.id)
    rank = f", rank {node.rank} of {node.node_set}," if node.node_set else ""
    message = f"The node {node.id}{rank} failed ({node.reason}). {node.message[:600]}"
    if node.log_tail.strip():
        message += f"\nThe end of its log:\n{node.log_tail[-_TAIL_IN_ERROR:].strip()}"
    reason = Reason.REQUEST_TIMED_OUT if node.reason == NodeReason.TIMEOUT else Reason.NODE_FAILED
    return ServiceError(reason, message, node.id)


def _has_failed(record: NodeRecord) -> bool:
    is_over = node_state.is_leaving(record) and not node_state.may_restart(record)
    return is_over and not node_state.is_ready_or_succeeded(record)
