"""Frees a node set when one of its ranks fails, and reports the set's events."""

from collections.abc import Iterator

from watchbill_server.model import node_sets, requests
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
        is_running = not state.requests[key].ending.reason and any(
            requests.active_nodes(state, key)
        )
        if is_running and (cause := node_sets.failure(requests.nodes_of(state, key))):
            yield from requests.end_request(state, key, cause, current.now)
        else:
            yield node_sets.report_state(state, key)
