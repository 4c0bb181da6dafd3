"""The request controller: releases requests that time out or are orphaned."""

import copy
from collections.abc import Iterator

from watchbill._shared.values import format_duration
from watchbill.v1.member_pb2 import ROLE_SUPERVISOR
from watchbill_server.model import node_state, requests
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.store.control_loop import Pass, Watch, own_key
from watchbill_server.store.state import State, request_key_of
from watchbill_server.store.stream_owners import app_of_owner, owner_subject
from watchbill_server.store.tables import Row, Txn


def watches(state: State) -> list[Watch]:
    """Returns the watches. Keys are requests'; an app's name stands for all of its live ones."""

    def of_node(row: Row[NodeRecord]) -> Iterator[str]:
        node = row.value.node
        if node.role == ROLE_SUPERVISOR:
            yield node.app
        if node.state == node_state.PENDING:
            yield request_key_of(node)

    def of_member(row: Row[object]) -> list[str]:
        app, role, _ = row.id.split("/", 2)
        return [app] if role == "supervisor" else []

    return [
        Watch(state.requests, own_key),
        Watch(state.nodes, of_node),
        Watch(state.members, of_member),
        Watch(state.sessions, of_member),
        Watch(state.holders, lambda row: filter(None, [app_of_owner(row.id)])),
    ]


def all_keys(state: State) -> set[str]:
    return state.live_nodes_by_app.groups.keys() | state.unexpanded_requests.groups.keys()


def reconcile(state: State, orphan_grace: float, current: Pass) -> Iterator[Txn]:
    """Completes requests that were left half written, and ends those that are due."""
    keys = {key for key in current.keys if key in state.requests.rows}
    for app in current.keys - keys:
        keys.update(request_key_of(row.value.node) for row in state.live_nodes_by_app[app].values())
        keys.update(state.unexpanded_requests[app])
    for key in sorted(keys):
        request = state.requests[key]
        # The replica that was called is normally still writing its nodes.
        if request.expanded < request.count and current.elapsed(key, "unexpanded") > 1:
            yield requests.create_next_nodes(state, key, request)
        if not any(requests.active_nodes(state, key)):
            continue
        if cause := (
            (request.ending if request.ending.reason else None)
            or _timeout(state, key, current)
            or _orphaning(state, key, current, orphan_grace)
        ):
            yield from requests.end_request(state, key, cause, current.now)
        elif not request.had_supervisor and _has_supervisor(state, request.prototype.app):
            marked = copy.copy(request)
            marked.had_supervisor = True
            yield Txn().put(state.requests, key, marked)


def _timeout(state: State, key: str, current: Pass) -> Cause | None:
    request = state.requests[key]
    if request.deadline > current.now:
        current.requeue_after[key] = request.deadline - current.now
    if not 0 < request.deadline <= current.now:
        return None
    for record in requests.active_nodes(state, key):
        if node_state.awaits_first_ready(record):
            allowed = request.deadline - request.prototype.created_at.ToMilliseconds() / 1000
            late = node_state.to_public(record)
            return Cause(
                reason=NodeReason.TIMEOUT,
                message=f"The request was released at its timeout of {format_duration(allowed)}, "
                f"when {late.id} was not ready: {late.message.rstrip('.')}. "
                "Mend that, or allow more time.",
                scheduler_reason=late.scheduler_reason,
            )
    return None


def _orphaning(state: State, key: str, current: Pass, grace: float) -> Cause | None:
    request = state.requests[key]
    app, owner = request.prototype.app, request.prototype.owner
    stored = state.apps.get(app)
    missing = {
        "The client that owned it was gone": owner
        and not state.holders_by_subject[owner_subject(app, owner)],
        "Its app had no supervisor": request.had_supervisor
        and not _has_supervisor(state, app)
        and not (request.prototype.kept and stored and stored.supervisor_removed),
    }
    for what, is_missing in missing.items():
        if is_missing and current.elapsed(key, what) > grace:
            message = f"{what} for {format_duration(grace)} (orphan_grace)."
            return Cause(reason=NodeReason.ORPHANED, message=message)
    return None


def _has_supervisor(state: State, app: str) -> bool:
    group = (app, ROLE_SUPERVISOR)
    return bool(
        state.members_by_group[group]
        or state.sessions_by_group[group]
        or state.live_supervisors_by_app[app]
    )
