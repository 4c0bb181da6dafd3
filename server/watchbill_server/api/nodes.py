"""Handles ClusterService's RPCs that read nodes and their logs."""

import contextlib
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from typing import Protocol

from watchbill.v1 import cluster_pb2 as pb
from watchbill_server.access.credentials import Caller
from watchbill_server.api import paging, request_specs, validation
from watchbill_server.api.calls import Call
from watchbill_server.api.relay import Relay, may_relay
from watchbill_server.api.usage import LiveUsage
from watchbill_server.api.watches import Watches
from watchbill_server.model import app_health, node_state
from watchbill_server.model.nodes import find_node
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.runners import log_tails, logs
from watchbill_server.store.notifier import Topic
from watchbill_server.store.state import age_of, has_ended, request_key, request_key_of
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Row


class NodeReference(Protocol):
    app: str
    node: str


async def named_node(store: Store, request: NodeReference, caller: Caller) -> NodeRecord:
    app = validation.app(request.app, caller, optional=True)
    name = validation.node_name(request.node, app)
    await store.sync()
    return find_node(store.state, app, name)


class NodeHandlers:
    def __init__(
        self, store: Store, watches: Watches, node_logs: logs.Logs, relay: Relay, usage: LiveUsage
    ) -> None:
        self._store = store
        self._state = store.state
        self._watches = watches
        self._logs = node_logs
        self._relay = relay
        self._usage = usage

    async def get_node(self, request: pb.GetNodeRequest, call: Call) -> pb.GetNodeResponse:
        record = await named_node(self._store, request, call.caller)
        answer = pb.GetNodeResponse(node=node_state.to_public(record))
        if origin := self._state.requests.get(request_key_of(record.node)):
            answer.template.CopyFrom(request_specs.shown_template(origin.template, call.caller))
            answer.template.env.update(dict.fromkeys(answer.template.env, ""))
        app_health.mark_outdated(self._state, [answer.node], time.time())
        if request.usage:
            await self._usage.add_to([answer.node], request, call)
        return answer

    async def list_nodes(self, request: pb.ListNodesRequest, call: Call) -> pb.ListNodesResponse:
        listing = _scope(request, call.caller), request.include_ended
        await self._store.sync()
        nodes, token = paging.ordered_page(
            request,
            lambda after: self._state.ordered_nodes.after(listing, after),
            lambda row: node_state.to_public(row.value),
        )
        app_health.mark_outdated(self._state, nodes, time.time())
        if request.usage:
            await self._usage.add_to(nodes, request, call)
        return pb.ListNodesResponse(nodes=nodes, next_page_token=token)

    async def watch_nodes(
        self, request: pb.WatchNodesRequest, call: Call
    ) -> AsyncIterator[pb.WatchNodesResponse]:
        nodes = self._state.nodes
        rows, topic = self._selection(request, call.caller)
        if request.node:
            node_id = (await named_node(self._store, request, call.caller)).node.id
            rows = lambda: {node_id: nodes.rows[node_id]} if node_id in nodes.rows else {}  # noqa: E731
            topic = nodes.topic(node_id)
        with_ended = request.include_ended or bool(request.node)
        was_stale = False
        async with self._watches.follow([topic]) as rounds:
            async for changed in rounds:
                current, stale = rows(), self._watches.stale
                if changed is None:
                    shown = [
                        r for r in current.values() if with_ended or not has_ended(r.value.node)
                    ]
                elif changed or stale != was_stale:
                    shown = [current[node_id] for node_id in changed if node_id in current]
                else:
                    continue
                was_stale, revision = stale, self._state.revision
                removed = sorted(node_id for node_id in changed or () if node_id not in current)
                shown.sort(key=age_of)
                pieces = list(paging.parts(node_state.to_public(row.value) for row in shown))
                for number, piece in enumerate(pieces, 1):
                    yield pb.WatchNodesResponse(
                        nodes=piece,
                        removed=removed if number == 1 else (),
                        snapshot=changed is None,
                        more=number < len(pieces),
                        revision=revision,
                        stale=stale,
                    )

    async def stream_logs(
        self, request: pb.StreamLogsRequest, call: Call
    ) -> AsyncIterator[pb.StreamLogsResponse]:
        if request.offset < 0:
            raise validation.invalid("offset", "it is negative; give 0 for the start")
        for name in ("tail", "tail_bytes"):
            if getattr(request, name) < 0:
                raise validation.invalid(name, "it is negative; leave it out for the whole log")
        node_id = (await named_node(self._store, request, call.caller)).node.id

        def forward(
            replica: str, onward: pb.StreamLogsRequest
        ) -> AsyncGenerator[pb.StreamLogsResponse, None]:
            gone = logs.unreachable(node_id)
            return self._relay.forward(call, replica, onward, pb.StreamLogsResponse, gone)

        offset, relay = request.offset, forward if may_relay(call) else None
        if request.tail_bytes or request.HasField("tail"):
            offset = await log_tails.start(self._logs, node_id, request, relay)
            yield pb.StreamLogsResponse(offset=offset)
        pieces = self._logs.read(node_id, offset, request.follow, relay)
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                yield piece

    def _selection(
        self, request: pb.WatchNodesRequest, caller: Caller
    ) -> tuple[Callable[[], Mapping[str, Row[NodeRecord]]], Topic]:
        """Returns a function that lists the filter's nodes, and the topic for their changes."""
        state, scope = self._state, _scope(request, caller)
        if scope:
            index = state.nodes_by_request if request.request_id else state.nodes_by_app
            return lambda: index[scope], index.topic(scope)
        return lambda: state.nodes.rows, state.nodes


def _scope(request: pb.ListNodesRequest | pb.WatchNodesRequest, caller: Caller) -> str:
    """Returns what a filter selects: a request's key, an app, or "" for all apps."""
    app = validation.app(request.app, caller, optional=not request.request_id)
    if request.request_id:
        return request_key(app, validation.identifier("request_id", request.request_id))
    return app
