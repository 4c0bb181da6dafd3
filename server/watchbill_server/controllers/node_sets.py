"""Frees a node set when one of its ranks fails, and reports the set's events."""

from collections.abc import Iterator

from watchbill_server.model import node_sets, node_state, requests, restarts
from watchbill_server.model.nodes import write_node
from watchbill_server.store.control_loop import Pass, Watch, own_key
from watchbill_server.store.state import State, request_key_of
from watchbill_server.store.tables import Txn


def watches(state: State) -> list[Watch]:
    """Returns the watches. Keys are those of the sets' requests."""
    return [
        Watch(state.requests, lambda row: own_key(row) if row.value.prototype.node_set else ()),
        Watch(
            state.nodes,
            lambda row: [request_key_of(row.value.node)] if row.value.node.node_set else (),
        ),
    ]


def reconcile(state: State, current: Pass) -> Iterator[Txn]:
    for key in sorted(current.keys & state.open_sets[True].keys()):
        request, ranks = state.requests[key], requests.nodes_of(state, key)
        active = [] if request.ending.reason else list(requests.active_nodes(state, key))
        if not request.ending.reason and any(one.requeues < request.requeues for one in ranks):
            yield from restarts.requeue_ranks(state, request, ranks, current.now)
        elif active and (cause := node_sets.failure(request, ranks)):
            # The request is not marked as ending, since the set may be queued again.
            for record in active:
                yield write_node(state, node_state.stop(record, cause, current.now))
        else:
            yield node_sets.report_state(state, key)
