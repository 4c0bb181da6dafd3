"""Handles NodeSetService's RPCs, on groups of nodes that start together."""

import contextlib
import logging
from collections.abc import AsyncIterator
from typing import Protocol

from watchbill.v1 import node_set_pb2 as pb
from watchbill.v1.app_pb2 import Template
from watchbill_server import limits
from watchbill_server.access.credentials import Caller
from watchbill_server.api import paging, request_specs, validation
from watchbill_server.api.calls import Call
from watchbill_server.api.relay import Relay, may_relay
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import node_sets, requests
from watchbill_server.model.node_sets import annotate, annotations_of
from watchbill_server.operations import waits
from watchbill_server.operations.nodes import NodeOperations
from watchbill_server.runners import exec
from watchbill_server.store.store import Store

log = logging.getLogger(__name__)


class _SetReference(Protocol):
    app: str
    node_set: str


class NodeSetHandlers:
    def __init__(
        self, store: Store, operations: NodeOperations, execs: exec.Execs, relay: Relay
    ) -> None:
        self._store = store
        self._state = store.state
        self._operations = operations
        self._execs = execs
        self._relay = relay

    async def create_node_set(
        self, request: pb.CreateNodeSetRequest, call: Call
    ) -> pb.CreateNodeSetResponse:
        spec = request_specs.checked_set_spec(request, call.caller)
        await self._operations.request(spec)
        return pb.CreateNodeSetResponse(node_set=self._shown(spec.key, call.caller))

    async def get_node_set(
        self, request: pb.GetNodeSetRequest, call: Call
    ) -> pb.GetNodeSetResponse:
        key = await self._key(request, call.caller)
        return pb.GetNodeSetResponse(node_set=self._shown(key, call.caller))

    async def list_node_sets(
        self, request: pb.ListNodeSetsRequest, call: Call
    ) -> pb.ListNodeSetsResponse:
        app = validation.app(request.app, call.caller, optional=True)
        await self._store.sync()
        shown, token = paging.page(
            request,
            self._keys(app, include_ended=request.include_ended),
            lambda key: f"{self._state.requests.rows[key].created:020}{key}",
            lambda key: self._shown(key, call.caller, with_nodes=False),
        )
        return pb.ListNodeSetsResponse(node_sets=shown, next_page_token=token)

    async def wait_node_set(
        self, request: pb.WaitNodeSetRequest, call: Call
    ) -> pb.WaitNodeSetResponse:
        key = await self._key(request, call.caller)
        await waits.until_set(self._store.state, key, complete=request.until_complete)
        return pb.WaitNodeSetResponse(node_set=self._shown(key, call.caller))

    async def run_command(
        self, request: pb.RunCommandRequest, call: Call
    ) -> AsyncIterator[pb.RunCommandResponse]:
        if not validation.template(Template(command=request.command)).command:
            raise validation.invalid("command", "it is missing; give the program to run")
        key = await self._key(request, call.caller)
        node_set = self._shown(key, call.caller, with_nodes=False)
        if node_set.state != pb.NODE_SET_STATE_COMMITTED:
            raise ServiceError(
                Reason.NODE_SET_NOT_RUNNING,
                f"The set {node_set.id} is not running. {node_set.message} "
                "Wait until it is ready, or create another.",
            )
        ranks = set(request.ranks or range(node_set.size))
        if not ranks <= set(range(node_set.size)):
            raise validation.invalid(
                "ranks", f"the set has 0 to {node_set.size - 1}; give only those"
            )
        # The command may hold a secret.
        extra = {"app": node_set.app, "token_name": call.caller.token_name}
        log.info("RunCommand runs a command in the set %s.", node_set.id, extra=extra)

        def relay(replica: str, its_ranks: list[int]) -> exec.Output:
            onward = pb.RunCommandRequest(
                node_set=node_set.id, command=request.command, ranks=its_ranks
            )
            gone = ServiceError(Reason.RUNNER_UNREACHABLE, exec.DISCONNECTED)
            return self._relay.forward(call, replica, onward, pb.RunCommandResponse, gone)

        ids = [one.node.id for one in requests.nodes_of(self._state, key) if one.node.rank in ranks]
        output = self._execs.run(ids, request.command, relay if may_relay(call) else None)
        async with contextlib.aclosing(output):
            async for piece in output:
                yield piece

    async def annotate_node_set(
        self, request: pb.AnnotateNodeSetRequest, call: Call
    ) -> pb.AnnotateNodeSetResponse:
        key, state = await self._key(request, call.caller), self._state
        set_id = state.requests[key].prototype.node_set
        merged = {**annotations_of(state, set_id), **request.annotations}
        kept = [text for pair in merged.items() if pair[1] for text in pair]
        validation.within("annotations", len(kept) // 2, limits.ANNOTATIONS, "annotations")
        validation.within("annotations", validation.size_of(kept), limits.ANNOTATION_BYTES, "bytes")
        await self._store.transact_all(lambda: annotate(state, set_id, request.annotations))
        return pb.AnnotateNodeSetResponse(node_set=self._shown(key, call.caller, with_nodes=False))

    async def free_node_set(
        self, request: pb.FreeNodeSetRequest, call: Call
    ) -> pb.FreeNodeSetResponse:
        if bool(request.node_set) == request.all:
            raise validation.invalid("node_set", "give either a set's id or all")
        if request.all:
            app = validation.app(request.app, call.caller)
            await self._store.sync()
            keys = self._keys(app, include_ended=False)
        else:
            keys = [await self._key(request, call.caller)]
        freed = sorted(self._state.requests[key].prototype.node_set for key in keys)
        node_ids = []
        for key in keys:
            node_ids += await self._operations.release_request(key)
        if not request.no_wait:
            await waits.until_ended(self._store.state, node_ids)
        return pb.FreeNodeSetResponse(node_set_ids=freed)

    async def _key(self, request: _SetReference, caller: Caller) -> str:
        app = validation.app(request.app, caller, optional=True)
        set_id = validation.name("node_set", request.node_set)
        await self._store.sync()
        return node_sets.find_set(self._state, app, set_id).id

    def _keys(self, app: str, *, include_ended: bool) -> list[str]:
        state = self._state
        return [
            row.id
            for group in state.requests_by_set.groups.values()
            for row in group.values()
            if app in ("", row.value.prototype.app)
            and (include_ended or not node_sets.is_complete(requests.nodes_of(state, row.id)))
        ]

    def _shown(self, key: str, caller: Caller, *, with_nodes: bool = True) -> pb.NodeSet:
        nodes = requests.nodes_of(self._state, key)
        shown = node_sets.to_public(self._state.requests[key], nodes)
        shown.template.CopyFrom(request_specs.shown_template(shown.template, caller))
        shown.annotations.update(annotations_of(self._state, shown.id))
        if with_nodes:
            shown.nodes.extend(request_specs.in_brief(nodes))
        return shown
