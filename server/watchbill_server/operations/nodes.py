"""Records callers' requests, releases and restarts, on whichever replica was called."""

import time
from collections.abc import Iterator, Sequence

from watchbill.v1.app_pb2 import Template
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import app_accounting, node_sets, node_state, requests, restarts
from watchbill_server.model.nodes import find_node, request_of, write_node
from watchbill_server.model.tags import random_id
from watchbill_server.operations import waits
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import NodeRecord, RequestRecord
from watchbill_server.scheduling import leaderless, new_requests
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store import feature_gates
from watchbill_server.store.state import State, has_ended, request_key_of
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn


class NodeOperations:
    def __init__(self, store: Store, feasibility: FeasibilityChecker, default_queue: str) -> None:
        self._store = store
        self._state = store.state
        self._feasibility = feasibility
        self._default_queue = default_queue

    async def request(self, spec: requests.RequestSpec) -> list[NodeRecord]:
        """Validates and records a request, and returns its nodes without waiting for them."""
        state, seed = self._state, random_id(9)
        await self._store.sync()
        if spec.key not in state.requests.rows:
            await self._feasibility.validate(
                new_requests.resolve(state, spec, seed, self._default_queue)
            )
        await self._store.transact(
            lambda: new_requests.create_once(state, spec, seed, self._default_queue, time.time())
        )
        await self._store.transact_all(
            lambda: [requests.create_next_nodes(state, spec.key, state.requests[spec.key])]
        )
        if nodes := requests.nodes_of(state, spec.key):
            return nodes
        raise requests.ended_error(spec.request_id)

    async def release(self, seen: NodeRecord) -> list[str]:
        """Stops a node, or its whole set if it is a rank, and returns the ids."""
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
        """Stops all of a request's nodes, and returns their ids."""
        await self._store.transact_all(
            lambda: requests.end_request(self._state, key, node_state.RELEASED, time.time())
        )
        await self._lower_counts(key.partition("/")[0])
        return [record.node.id for record in requests.nodes_of(self._state, key)]

    async def _lower_counts(self, app: str) -> None:
        """Lowers the counts for released nodes now, so that the caller finds that done."""
        await self._store.transact_all(lambda: [app_accounting.apply_releases(self._state, app)])

    async def reconstruct(self, seen: NodeRecord, incarnation: int, whole_set: bool) -> NodeRecord:
        """Restarts the node unless it has left `incarnation`, or is about to start anyway."""
        state, node = self._state, seen.node
        key, together = request_key_of(node), whole_set and bool(node.node_set)
        if node.reason not in node_state.RELEASES:
            leaderless.require_restartable(state, seen)
        is_under_way = _is_fresh(seen) and (not together or node_sets.began_with_set(seen))
        if incarnation in (0, node.incarnation) and not is_under_way:
            ranks = requests.nodes_of(state, key) if together else []
            if node_sets.root_cause_rank(ranks):
                await waits.until_attempt_ended(state, ranks)
            elif node.state == node_state.STOPPING:
                await waits.until_attempt_ended(state, [seen])
            if together:
                await self._store.transact_all(lambda: _restart_set(state, seen))
            else:
                await self._store.transact(lambda: _restart(state, node.id, node.incarnation))
        if together:
            await waits.until_set(state, key, complete=False)
        return await waits.until_ready(state, node.id)


def _restart(state: State, node_id: str, incarnation: int) -> Txn:
    record = find_node(state, "", node_id)
    node, key = record.node, request_key_of(record.node)
    if node.incarnation != incarnation or _is_fresh(record):
        return Txn()
    _check_restart(state, record)
    fresh = node_state.restart(record, time.time(), in_place=not has_ended(node))
    if has_ended(node):
        # This node has been replaced already. Detach it from its template's count, or the extra
        # node would make the app stop a healthy one.
        fresh.node.kept = False
        fresh.ClearField("keeping")
        restarts.allow_all(fresh, request_of(state, record).template)
    return write_node(state, fresh).expect(state.requests, key)


def _restart_set(state: State, seen: NodeRecord) -> Iterator[Txn]:
    """Restarts every rank, rank 0 first. A rank that ends after that write is left out."""
    key, count = request_key_of(seen.node), seen.set_restarts + 1
    ranks, request = requests.nodes_of(state, key), request_of(state, seen)
    if request.requeues > seen.requeues:
        yield from restarts.requeue_ranks(state, request, ranks, time.time())
        return
    if _has_failed_whole(request, ranks):
        # An older replica would start the ranks without their barrier.
        feature_gates.require_everywhere(state, Template(restart_on=["failed"]))
        allowed = restarts.allowed_by(request.template)
        yield from restarts.requeue_set(state, key, ranks, allowed, time.time())
        return
    if ranks and ranks[0].set_restarts < count:
        for record in ranks:
            _check_restart(state, record)
    for record in ranks:
        if (change := node_sets.join_restart(state, record, count, time.time())).writes:
            yield change.expect(state.requests, key)


def _has_failed_whole(request: RequestRecord, ranks: Sequence[NodeRecord]) -> bool:
    """Whether a set has failed and ended, is still wanted, and has all its ranks on record."""
    is_whole = len(ranks) == request.count and node_sets.is_complete(ranks)
    is_wanted = request.ending.reason in ("", NodeReason.SET_FAILED)
    return is_whole and is_wanted and node_sets.root_cause_rank(ranks) is not None


def _check_restart(state: State, record: NodeRecord) -> None:
    node = record.node
    if node.node_set and has_ended(node):
        raise ServiceError(
            Reason.NODE_SET_NOT_RUNNING,
            f"Rank {node.rank} of {node.node_set} has ended, and a rank cannot have a job of its "
            "own, so nothing was restarted. Create a new set, or reconstruct the whole of this "
            "one if it has failed.",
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
        raise waits.failure(record)


def _is_fresh(record: NodeRecord) -> bool:
    """Whether a restart would only repeat a start that is under way."""
    node = record.node
    if node.state == node_state.STARTING:
        return node.incarnation > 1 or not node.pid
    return node.state in (node_state.PENDING, node_state.SUBMITTED)
