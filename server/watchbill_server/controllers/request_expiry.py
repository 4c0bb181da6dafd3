"""Decides what time alone brings about: timeouts and orphans. No I/O happens here."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence

from watchbill._shared.values import format_duration
from watchbill.v1.member_pb2 import ROLE_SUPERVISOR
from watchbill_server.model import node_sets, node_state, requests
from watchbill_server.model.nodes import write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord, RequestRecord
from watchbill_server.store.state import ONLY, State, request_key_of
from watchbill_server.store.stream_owners import owner_subject
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import ConditionTimers


def tend_requests(
    state: State, timers: ConditionTimers, orphan_grace: float, now: float
) -> Iterator[Txn]:
    """The stopwatch has run only while the service was healthy. `now` is the date."""
    for group in state.unexpanded_requests.groups.values():
        for row in group.values():
            # Its own replica is normally still at it.
            if timers.elapsed("unexpanded", row.id) > 1:
                yield requests.create_next_nodes(state, row.id, row.value)
    live: dict[str, list[NodeRecord]] = defaultdict(list)
    for node in state.nodes_by_ended[False].values():
        if node.value.node.state != node_state.STOPPING:
            live[request_key_of(node.value.node)].append(node.value)
    for key, nodes in live.items():
        request = state.requests[key]
        if request.ending.reason:
            yield from requests.end_request(state, key, request.ending, now)
        elif cause := (
            (
                node_sets.failure(requests.nodes_of(state, key))
                if request.prototype.node_set
                else None
            )
            or _timeout(request, nodes, now)
            or _orphaning(state, key, timers, orphan_grace)
        ):
            yield from requests.end_request(state, key, cause, now)
        elif not request.had_supervisor and _has_supervisor(state, request.prototype.app):
            marked = copy.copy(request)
            marked.had_supervisor = True
            yield Txn().put(state.requests, key, marked)


def begin_epoch(state: State, epoch: str, now: float) -> Iterator[Txn]:
    """After a restore, a node that the snapshot shows as pending may have run since."""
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


def _timeout(request: RequestRecord, nodes: Sequence[NodeRecord], now: float) -> Cause | None:
    if not 0 < request.deadline <= now:
        return None
    for record in nodes:
        if record.node.incarnation == 1 + record.silent_slots and not record.was_ready:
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


def _orphaning(state: State, key: str, timers: ConditionTimers, grace: float) -> Cause | None:
    request = state.requests[key]
    app, owner = request.prototype.app, request.prototype.owner
    missing = {
        "The client that owned it was gone": owner
        and not state.holders_by_subject[owner_subject(app, owner)],
        "Its app had no supervisor": request.had_supervisor and not _has_supervisor(state, app),
    }
    for what, is_missing in missing.items():
        if is_missing and timers.elapsed(what, key) > grace:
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
