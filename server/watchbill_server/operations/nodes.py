"""Carries out callers' requests, releases and restarts. Any replica may."""

import functools
import math
import time
from collections.abc import Iterator

from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import (
    app_accounting,
    leadership,
    node_sets,
    node_state,
    requests,
    set_restarts,
)
from watchbill_server.model.nodes import find_node, request_of, write_node
from watchbill_server.model.tags import random_id
from watchbill_server.operations import app_updates
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.scheduling import leaderless
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.state import State, has_ended, request_key_of
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn

_STOP_WAIT = 60.0
"""Seconds that a call waits for nodes to stop, since their scheduler may be down for long."""
_TAIL_IN_ERROR = 600


class NodeOperations:
    def __init__(self, store: Store, feasibility: FeasibilityChecker, default_queue: str) -> None:
        self._store = store
        self._state = store.state
        self._feasibility = feasibility
        self._default_queue = default_queue

    async def request(self, spec: requests.RequestSpec) -> list[NodeRecord]:
        state, seed = self._state, random_id(9)
        await self._store.sync()
        if spec.key not in state.requests.rows:
            await self._feasibility.validate(
                requests.resolve(state, spec, seed, self._default_queue)
            )
        await self._store.transact(
            lambda: requests.create_once(state, spec, seed, self._default_queue, time.time())
        )
        await self._store.transact_all(
            lambda: [requests.create_next_nodes(state, spec.key, state.requests[spec.key])]
        )
        if nodes := requests.nodes_of(state, spec.key):
            return nodes
        raise requests.ended_error(spec.request_id)

    async def until_ready(self, node_id: str) -> NodeRecord:
        """Raises why, once it is gone, if the node ends without having been ready."""
        waiting = (node_state.PENDING, node_state.SUBMITTED, node_state.STARTING)
        await self._state.notifier.until(
            lambda: find_node(self._state, "", node_id).node.state not in waiting,
            self._state.nodes.topic(node_id),
        )
        record = find_node(self._state, "", node_id)
        if record.node.state == node_state.STOPPING:
            await self.until_ended([node_id])
            record = find_node(self._state, "", node_id)
        if node_state.is_ready_or_succeeded(record):
            return record
        raise _failure(record)

    async def until_set(self, key: str, *, complete: bool) -> None:
        """Unless only its end is awaited, raises why if the set can no longer be ready."""
        state = self._state

        def settled() -> bool:
            nodes = requests.nodes_of(state, key)
            if complete:
                return node_sets.is_complete(nodes)
            whole = key not in state.unexpanded_requests[key.partition("/")[0]]
            return (whole and node_sets.is_ready(nodes)) or any(map(_is_leaving, nodes))

        await state.notifier.until(settled, state.nodes_by_request.topic(key))
        nodes = requests.nodes_of(state, key)
        if not (complete or node_sets.is_ready(nodes)):
            await self.until_ended([record.node.id for record in nodes])
            nodes = requests.nodes_of(state, key) or nodes
            raise _failure(
                node_sets.root_cause_rank(nodes) or next(filter(_is_leaving, nodes), nodes[0])
            )

    async def release(self, seen: NodeRecord) -> list[str]:
        """Gives the ids of the nodes that go. A set is all or nothing, so a rank takes the rest."""
        if seen.node.node_set:
            return await self.release_request(request_key_of(seen.node))

        def decide() -> Txn | None:
            record = self._state.nodes.get(seen.node.id)
            return record and write_node(
                self._state, node_state.stop(record, node_state.RELEASED, time.time())
            )

        await self._store.transact(decide)
        await self._lower_counts(seen.node.app)
        return [seen.node.id]

    async def release_request(self, key: str) -> list[str]:
        """Gives the ids of its nodes."""
        await self._store.transact_all(
            lambda: requests.end_request(self._state, key, node_state.RELEASED, time.time())
        )
        await self._lower_counts(key.partition("/")[0])
        return [record.node.id for record in requests.nodes_of(self._state, key)]

    async def _lower_counts(self, app: str) -> None:
        """The steward would too, but the caller must find it done."""
        await self._store.transact_all(lambda: [app_accounting.apply_releases(self._state, app)])

    async def until_ended(self, node_ids: list[str], patience: float = _STOP_WAIT) -> None:
        """Raises, once the others have ended, if one cannot for lack of a leader."""
        deadline = time.monotonic() + patience
        state = self._state
        for node_id in node_ids:
            await state.notifier.until(
                functools.partial(_is_gone_or_stuck, state, node_id),
                state.nodes.topic(node_id),
                timeout=deadline - time.monotonic() if patience < math.inf else None,
            )
        leaderless.require_stoppable(state, filter(None, map(state.nodes.get, node_ids)))

    async def until_dropped_are_gone(self, app: str) -> None:
        nodes = (row.value.node for row in self._state.live_nodes_by_app[app].values())
        await self.until_ended([n.id for n in nodes if n.kept and n.state == node_state.STOPPING])

    async def reconstruct(self, seen: NodeRecord, incarnation: int, whole_set: bool) -> NodeRecord:
        """Restarts the node unless it has left `incarnation`, or is about to start anyway."""
        state, node = self._state, seen.node
        key, together = request_key_of(node), whole_set and bool(node.node_set)
        if node.reason not in node_state.RELEASES:
            leaderless.require_restartable(state, seen)
        is_under_way = _is_fresh(seen) and (not together or set_restarts.began_with_set(seen))
        if incarnation in (0, node.incarnation) and not is_under_way:
            if node.state == node_state.STOPPING:
                await self.until_ended([node.id])
            if together:
                await self._store.transact_all(lambda: _restart_set(state, seen))
            else:
                await self._store.transact(lambda: _restart(state, node.id, node.incarnation))
        if together:
            await self.until_set(key, complete=False)
        return await self.until_ready(node.id)

    async def delete_app(self, app: str) -> int:
        """Gives how many nodes it released, once their jobs are gone too."""
        state = self._state
        cause = Cause(reason=NodeReason.RELEASED, message="Its app was taken down.")
        ids = {row.id for row in state.live_nodes_by_app[app].values() if _is_staying(row.value)}
        await self._store.transact(lambda: app_updates.delete(state, app))
        live = [row.value.node for row in state.live_nodes_by_app[app].values()]
        released = ids | {node.id for node in live if node.state != node_state.STOPPING}
        keys = {request_key_of(node) for node in live} | set(state.unexpanded_requests[app])

        def releases() -> Iterator[Txn]:
            for key in keys:
                yield from requests.end_request(state, key, cause, time.time())

        await self._store.transact_all(releases)
        ids = {node.id for node in live}
        jobs = {
            row.id
            for row in state.jobs_by_app[app].values()
            if ids & {*row.value.node_ids}
            and not leadership.is_leaderless(state, row.value.cluster)
        }
        await self.until_ended(sorted(ids), math.inf)
        # All that is left of these jobs is their records, which wait for the scheduler's word.
        await state.notifier.until(
            lambda: jobs.isdisjoint(state.jobs_by_app[app]),
            state.jobs_by_app.topic(app),
            timeout=_STOP_WAIT,
        )
        return len(released)


def _restart(state: State, node_id: str, incarnation: int) -> Txn:
    record = find_node(state, "", node_id)
    node, key = record.node, request_key_of(record.node)
    if node.incarnation != incarnation or _is_fresh(record):
        return Txn()
    _check_restart(state, record)
    fresh = node_state.restart(record, time.time(), in_place=not has_ended(node))
    if has_ended(node):
        # Its count has made up for it, and must not now drop a healthy node in its favour.
        fresh.node.kept = False
        fresh.ClearField("keeping")
    return write_node(state, fresh).expect(state.requests, key)


def _restart_set(state: State, seen: NodeRecord) -> Iterator[Txn]:
    """Rank 0 comes first. A rank that ends after that write is left out."""
    key, restarts = request_key_of(seen.node), seen.set_restarts + 1
    ranks = requests.nodes_of(state, key)
    if ranks and ranks[0].set_restarts < restarts:
        for record in ranks:
            _check_restart(state, record)
    for record in ranks:
        if (change := set_restarts.join(state, record, restarts, time.time())).writes:
            yield change.expect(state.requests, key)


def _check_restart(state: State, record: NodeRecord) -> None:
    node = record.node
    if node.node_set and has_ended(node):
        raise ServiceError(
            Reason.NODE_SET_NOT_RUNNING,
            f"Rank {node.rank} of {node.node_set} has ended, and a rank cannot have a job of its "
            "own, so nothing was restarted. Create a new set.",
            node.id,
        )
    if request_of(state, record).ending.reason or node.reason in node_state.RELEASES:
        raise ServiceError(
            Reason.NODE_RELEASED,
            f"The node {node.id} was released, so it cannot be reconstructed. "
            "Request a new worker.",
            node.id,
        )
    if node.state == node_state.STOPPING:
        raise _failure(record)


def _is_staying(record: NodeRecord) -> bool:
    return record.node.state != node_state.STOPPING


def _is_gone_or_stuck(state: State, node_id: str) -> bool:
    row = state.nodes_by_ended[False].get(node_id)
    return row is None or leaderless.is_stuck(state, row.value)


def _is_leaving(record: NodeRecord) -> bool:
    """Whether it will not be what its requester waited for."""
    node = record.node
    return (
        node.state == node_state.STOPPING or has_ended(node)
    ) and not node_state.is_ready_or_succeeded(record)


def _is_fresh(record: NodeRecord) -> bool:
    """Whether a restart would only repeat a start that is under way."""
    node = record.node
    if node.state == node_state.STARTING:
        return node.incarnation > 1 or not node.pid
    return node.state in (node_state.PENDING, node_state.SUBMITTED)


def _failure(record: NodeRecord) -> ServiceError:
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
