"""Carries out callers' requests, releases and restarts. Any replica may."""

import time
from collections.abc import Callable, Iterator

from watchbill_server.allocation import lifecycle, requests, sets
from watchbill_server.allocation.nodes import find_node, write_node
from watchbill_server.allocation.scout import Scout
from watchbill_server.allocation.tags import random_id
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.store.state import has_ended, request_key_of
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Change

_STOP_WAIT = 60.0
"""Seconds that a call waits for nodes to stop, since their scheduler may be down for long."""
_TAIL_IN_ERROR = 600


class Allocator:
    def __init__(self, store: Store, scout: Scout, default_queue: str) -> None:
        self._store = store
        self._state = store.state
        self._scout = scout
        self._default_queue = default_queue

    async def request(self, ask: requests.Ask) -> list[NodeRecord]:
        state, seed = self._state, random_id(9)
        await self._store.sync()
        if ask.key not in state.requests.rows:
            await self._scout.vet(requests.draft(state, ask, seed, self._default_queue))
        await self._store.transact(
            lambda: requests.record(state, ask, seed, self._default_queue, time.time())
        )
        await self._store.transact_all(
            lambda: [requests.expand(state, ask.key, state.requests[ask.key])]
        )
        if nodes := requests.nodes_of(state, ask.key):
            return nodes
        raise requests.ended_error(ask.request_id)

    async def until_ready(self, node_id: str) -> NodeRecord:
        """Raises why, once it is gone, if the node ends without having been ready."""
        waiting = (lifecycle.PENDING, lifecycle.SUBMITTED, lifecycle.STARTING)
        record = await self._until(node_id, lambda record: record.node.state not in waiting)
        if record.node.state == lifecycle.STOPPING:
            await self.until_ended([node_id])
            record = find_node(self._state, "", node_id)
        if lifecycle.has_delivered(record):
            return record
        raise _failure(record)

    async def until_set(self, key: str, *, complete: bool) -> None:
        """Unless only its end is awaited, raises why if the set can no longer be ready."""
        state = self._state

        def settled() -> bool:
            nodes = requests.nodes_of(state, key)
            whole = key not in state.unexpanded_requests[key.partition("/")[0]]
            return sets.is_complete(nodes) or (not complete and whole and sets.is_ready(nodes))

        await state.notices.until(settled, state.nodes_by_request.topic(key))
        nodes = requests.nodes_of(state, key)
        if not (complete or sets.is_ready(nodes)):
            undelivered = (record for record in nodes if not lifecycle.has_delivered(record))
            raise _failure(sets.at_fault(nodes) or next(undelivered))

    async def release(self, node_id: str) -> None:
        def decide() -> Change | None:
            record = self._state.nodes.get(node_id)
            return record and write_node(
                self._state, lifecycle.stop(record, lifecycle.RELEASED, time.time())
            )

        await self._store.transact(decide)

    async def release_request(self, key: str) -> list[str]:
        """Gives the ids of its nodes."""
        await self._store.transact_all(
            lambda: requests.end_request(self._state, key, lifecycle.RELEASED, time.time())
        )
        return [record.node.id for record in requests.nodes_of(self._state, key)]

    async def until_ended(self, node_ids: list[str]) -> None:
        deadline = time.monotonic() + _STOP_WAIT
        for node_id in node_ids:
            await self._until(
                node_id, lambda record: has_ended(record.node), deadline - time.monotonic()
            )

    async def reconstruct(self, seen: NodeRecord, incarnation: int) -> NodeRecord:
        """Restarts the node unless it has left `incarnation`, or is about to start anyway."""
        node_id = seen.node.id
        if not incarnation and _is_fresh(seen):
            return await self.until_ready(node_id)
        incarnation = incarnation or seen.node.incarnation
        if seen.node.state == lifecycle.STOPPING:
            await self.until_ended([node_id])

        def decide() -> Change | None:
            record = find_node(self._state, "", node_id)
            if record.node.incarnation != incarnation or _is_fresh(record):
                return None
            key = request_key_of(record.node)
            ending = self._state.requests[key].ending
            if record.node.node_set and has_ended(record.node):
                raise ServiceError(
                    Reason.NODE_SET_NOT_RUNNING,
                    f"The node {node_id} is a rank of {record.node.node_set} that has ended, and "
                    "a rank cannot have a job of its own. Create a new set.",
                    node_id,
                )
            if ending.reason or record.node.reason in lifecycle.RELEASES:
                raise ServiceError(
                    Reason.NODE_RELEASED,
                    f"The node {node_id} was released, so it cannot be reconstructed. "
                    "Request a new worker.",
                    node_id,
                )
            if record.node.state == lifecycle.STOPPING:
                raise _failure(record)
            fresh = lifecycle.restart(record, time.time(), in_place=not has_ended(record.node))
            return write_node(self._state, fresh).expect(self._state.requests, key)

        await self._store.transact(decide)
        return await self.until_ready(node_id)

    async def delete_app(self, app: str) -> int:
        """Gives how many nodes it released, once their jobs are gone too."""
        state = self._state
        cause = Cause(reason="released", message="Its app was taken down.")
        await self._store.transact(
            lambda: Change().delete(state.apps, app) if app in state.apps.rows else None
        )
        live = [row.value.node for row in state.live_nodes_by_app[app].values()]
        keys = {request_key_of(node) for node in live} | set(state.unexpanded_requests[app])

        def endings() -> Iterator[Change]:
            for key in keys:
                yield from requests.end_request(state, key, cause, time.time())

        await self._store.transact_all(endings)
        ids = {node.id for node in live}
        jobs = {row.id for row in state.jobs_by_app[app].values() if ids & {*row.value.node_ids}}
        await state.notices.until(
            lambda: ids.isdisjoint(state.live_nodes_by_app[app]), state.live_nodes_by_app.topic(app)
        )
        # All that is left of these jobs is their records, which wait for the scheduler's word.
        await state.notices.until(
            lambda: jobs.isdisjoint(state.jobs_by_app[app]),
            state.jobs_by_app.topic(app),
            timeout=_STOP_WAIT,
        )
        return sum(node.state != lifecycle.STOPPING for node in live)

    async def _until(
        self, node_id: str, reached: Callable[[NodeRecord], bool], timeout: float | None = None
    ) -> NodeRecord:
        await self._state.notices.until(
            lambda: reached(find_node(self._state, "", node_id)),
            self._state.nodes.topic(node_id),
            timeout=timeout,
        )
        return find_node(self._state, "", node_id)


def _is_fresh(record: NodeRecord) -> bool:
    """Whether a restart would only repeat a start that is under way."""
    node = record.node
    if node.state == lifecycle.STARTING:
        return node.incarnation > 1 or not node.pid
    return node.state in (lifecycle.PENDING, lifecycle.SUBMITTED)


def _failure(record: NodeRecord) -> ServiceError:
    node = record.node
    if node.reason in lifecycle.RELEASES:
        message = f"The node {node.id} is no longer wanted. {node.message} Request a new worker."
        return ServiceError(Reason.NODE_RELEASED, message, node.id)
    rank = f", rank {node.rank} of {node.node_set}," if node.node_set else ""
    message = f"The node {node.id}{rank} failed ({node.reason}). {node.message[:600]}"
    if node.log_tail.strip():
        message += f"\nThe end of its log:\n{node.log_tail[-_TAIL_IN_ERROR:].strip()}"
    reason = Reason.REQUEST_TIMED_OUT if node.reason == "timeout" else Reason.NODE_FAILED
    return ServiceError(reason, message, node.id)
