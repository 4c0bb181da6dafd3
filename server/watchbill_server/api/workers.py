"""ClusterService's RPCs that start and stop nodes."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterable
from typing import Any

from watchbill.v1 import cluster_pb2 as pb
from watchbill.v1.admin_pb2 import SCOPE_ALLOCATE, SCOPE_LAUNCH
from watchbill.v1.node_pb2 import Node
from watchbill_server import limits
from watchbill_server.access.credentials import Caller
from watchbill_server.allocation import lifecycle, requests
from watchbill_server.allocation.allocator import Allocator
from watchbill_server.api import checks
from watchbill_server.api.calls import Call
from watchbill_server.api.nodes import named_node
from watchbill_server.api.routing import needs
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.holdings import Holdings, owner_subject
from watchbill_server.store.state import request_key
from watchbill_server.store.store import Store

_LARGEST_ANSWER = 3 * 2**20


class WorkerHandlers:
    def __init__(self, store: Store, allocator: Allocator, holdings: Holdings) -> None:
        self._store = store
        self._allocator = allocator
        self._holdings = holdings

    @needs(SCOPE_ALLOCATE)
    async def request_worker(
        self, request: pb.RequestWorkerRequest, call: Call[Any]
    ) -> pb.RequestWorkerResponse:
        [record] = await self._allocator.request(_checked_ask(request, 1, call.caller))
        ready = await self._allocator.until_ready(record.node.id)
        return pb.RequestWorkerResponse(node=lifecycle.shown(ready))

    @needs(SCOPE_ALLOCATE)
    async def request_workers(
        self, request: pb.RequestWorkersRequest, call: Call[Any]
    ) -> pb.RequestWorkersResponse:
        count = request.count if request.HasField("count") else 1
        if count < 1:
            raise checks.invalid("count", f"{count} is too few; ask for at least 1")
        checks.within("count", count, limits.NODES_PER_REQUEST, "nodes")
        ask = _checked_ask(request, count, call.caller)
        records = await self._allocator.request(ask)
        return pb.RequestWorkersResponse(request_id=ask.request_id, nodes=_in_brief(records))

    @needs(SCOPE_ALLOCATE)
    async def release_worker(
        self, request: pb.ReleaseWorkerRequest, call: Call[Any]
    ) -> pb.ReleaseWorkerResponse:
        state = self._store.state
        if bool(request.node) == bool(request.request_id):
            raise checks.invalid("node", "give either a node or a request_id")
        if request.node:
            ids = [(await named_node(self._store, request, call.caller)).node.id]
            await self._allocator.release(ids[0])
        else:
            app = checks.app(request.app, call.caller)
            key = request_key(app, checks.identifier("request_id", request.request_id))
            await self._store.sync()
            await self._allocator.release_request(key)
            ids = [record.node.id for record in requests.nodes_of(state, key)]
        if not request.no_wait:
            await self._allocator.until_ended(ids)
        return pb.ReleaseWorkerResponse(nodes=_in_brief(filter(None, map(state.nodes.get, ids))))

    @needs(SCOPE_ALLOCATE)
    async def reconstruct_worker(
        self, request: pb.ReconstructWorkerRequest, call: Call[Any]
    ) -> pb.ReconstructWorkerResponse:
        record = await named_node(self._store, request, call.caller)
        if not 0 <= request.incarnation <= record.node.incarnation:
            raise checks.invalid(
                "incarnation", f"the node is at {record.node.incarnation}; give that, or 0"
            )
        ready = await self._allocator.reconstruct(record, request.incarnation)
        return pb.ReconstructWorkerResponse(node=lifecycle.shown(ready))

    @needs(SCOPE_ALLOCATE)
    async def hold_nodes(
        self, request: pb.HoldNodesRequest, call: Call[Any]
    ) -> AsyncIterator[pb.HoldNodesResponse]:
        app, owner = checks.app(request.app, call.caller), checks.name("owner", request.owner)
        with self._holdings.hold(owner_subject(app, owner)) as hold:
            await self._store.commit(hold)
            yield pb.HoldNodesResponse()
            await asyncio.Future()


def _checked_ask(
    request: pb.RequestWorkerRequest | pb.RequestWorkersRequest, count: int, caller: Caller
) -> requests.Ask:
    app = checks.app(request.app, caller)
    if request.command or request.env or request.cwd or request.preferred_cwd:
        caller.require(SCOPE_LAUNCH, "Giving a command, env or cwd")
    return requests.Ask(
        app=app,
        request_id=checks.identifier("request_id", request.request_id) or uuid.uuid4().hex,
        count=count,
        template=checks.name("template", request.template, optional=True),
        overrides=checks.template(request),
        owner=checks.name("owner", request.owner, optional=True),
        timeout=checks.duration(request, "timeout"),
    )


def _in_brief(records: Iterable[NodeRecord]) -> list[Node]:
    """All of a request's nodes must fit in one message."""
    nodes = [lifecycle.shown(record) for record in records]
    for node in nodes:
        node.ClearField("log_tail")
    if sum(node.ByteSize() for node in nodes) <= _LARGEST_ANSWER:
        return nodes
    return [Node(id=node.id, app=node.app, role=node.role, state=node.state) for node in nodes]
