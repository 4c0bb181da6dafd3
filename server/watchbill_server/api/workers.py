"""Handles ClusterService's RPCs that request, release, restart and hold nodes."""

import asyncio
from collections.abc import AsyncIterator

from watchbill.v1 import cluster_pb2 as pb
from watchbill_server.api import validation
from watchbill_server.api.calls import Call
from watchbill_server.api.nodes import named_node
from watchbill_server.api.request_specs import checked_spec, in_brief
from watchbill_server.model import node_state
from watchbill_server.operations import waits
from watchbill_server.operations.nodes import NodeOperations
from watchbill_server.store.state import request_key
from watchbill_server.store.store import Store
from watchbill_server.store.stream_owners import StreamRegistry, owner_subject


class WorkerHandlers:
    def __init__(self, store: Store, operations: NodeOperations, registry: StreamRegistry) -> None:
        self._store = store
        self._operations = operations
        self._registry = registry

    async def request_worker(
        self, request: pb.RequestWorkerRequest, call: Call
    ) -> pb.RequestWorkerResponse:
        [record] = await self._operations.request(checked_spec(request, call.caller))
        ready = await waits.until_ready(self._store.state, record.node.id)
        return pb.RequestWorkerResponse(node=node_state.to_public(ready))

    async def request_workers(
        self, request: pb.RequestWorkersRequest, call: Call
    ) -> pb.RequestWorkersResponse:
        spec = checked_spec(request, call.caller)
        records = await self._operations.request(spec)
        return pb.RequestWorkersResponse(request_id=spec.request_id, nodes=in_brief(records))

    async def release_worker(
        self, request: pb.ReleaseWorkerRequest, call: Call
    ) -> pb.ReleaseWorkerResponse:
        state = self._store.state
        if bool(request.node) == bool(request.request_id):
            raise validation.invalid("node", "give either a node or a request_id")
        if request.node:
            ids = await self._operations.release(
                await named_node(self._store, request, call.caller)
            )
        else:
            app = validation.app(request.app, call.caller)
            key = request_key(app, validation.identifier("request_id", request.request_id))
            await self._store.sync()
            ids = await self._operations.release_request(key)
        if not request.no_wait:
            await waits.until_ended(self._store.state, ids)
        return pb.ReleaseWorkerResponse(nodes=in_brief(filter(None, map(state.nodes.get, ids))))

    async def reconstruct_worker(
        self, request: pb.ReconstructWorkerRequest, call: Call
    ) -> pb.ReconstructWorkerResponse:
        record = await named_node(self._store, request, call.caller)
        if not 0 <= request.incarnation <= record.node.incarnation:
            raise validation.invalid(
                "incarnation", f"the node is at {record.node.incarnation}; give that, or 0"
            )
        ready = await self._operations.reconstruct(record, request.incarnation, request.whole_set)
        return pb.ReconstructWorkerResponse(node=node_state.to_public(ready))

    async def hold_nodes(
        self, request: pb.HoldNodesRequest, call: Call
    ) -> AsyncIterator[pb.HoldNodesResponse]:
        app = validation.app(request.app, call.caller)
        owner = validation.name("owner", request.owner)
        with self._registry.hold(owner_subject(app, owner)) as hold:
            await self._store.commit(hold)
            yield pb.HoldNodesResponse()
            await asyncio.Future()
