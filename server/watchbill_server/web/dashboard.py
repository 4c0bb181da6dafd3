"""Handles the dashboard's own routes. They are internal, and may change in any release."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from watchbill.v1.admin_pb2 import GetStatusRequest
from watchbill.v1.app_pb2 import GetAppRequest
from watchbill.v1.cluster_pb2 import StreamLogsRequest
from watchbill.v1.resource_pb2 import ListClustersRequest, ListHostsRequest
from watchbill_server import limits
from watchbill_server.access import sign_ins
from watchbill_server.api import validation
from watchbill_server.model.nodes import find_node
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.web import views
from watchbill_server.web.auth import HttpCall, call_of
from watchbill_server.web.node_summary import NodeSummary

_SHOWN_LOG_BYTES = 64 * 2**10


class Dashboard:
    """Serves nodes and events straight from the cache, so they still show while etcd is away."""

    def __init__(self, store: Store, replica_lease: ReplicaLease, summary: NodeSummary) -> None:
        self._store = store
        self._state = store.state
        self._replica_lease = replica_lease
        self._summary = summary

    def reads(self) -> list[tuple[Callable[[HttpCall], Awaitable[Response]], tuple[str, ...]]]:
        """Returns each route's handler, with the query parameters that it takes."""
        return [
            (self.overview, ("app", "state", "reason", "find", "skip")),
            (self.node, ("id",)),
            (self.log, ("id", "offset")),
            (self.events, ("app",)),
            (self.app, ("app",)),
            (self.clusters, ()),
            (self.hosts, ("cluster", "page")),
            (self.status, ()),
        ]

    async def sign_in(self, request: Request) -> Response:
        code = call_of(request).token
        return JSONResponse(
            {"token": await sign_ins.redeem(self._store, self._replica_lease.id, code)}
        )

    async def overview(self, call: HttpCall) -> Response:
        state, app = self._state, call.app()
        groups = self._summary.groups(app)
        wanted = views.Filter(call.text("state"), call.text("reason"), call.text("find"))
        return JSONResponse(
            {
                "stale": not self._replica_lease.healthy,
                "now": time.time(),
                "apps": views.apps(state, self._summary, call.caller.app, app),
                "members": views.members(state, app),
                "problems": views.problems(groups),
                "nodes": views.nodes(groups, wanted, call.number("skip")),
            }
        )

    async def node(self, call: HttpCall) -> Response:
        name = validation.name("id", call.text("id"))
        return JSONResponse(views.node(self._state, find_node(self._state, call.caller.app, name)))

    async def log(self, call: HttpCall) -> Response:
        """Returns the end of a node's output from an offset, with its range in headers."""
        request = StreamLogsRequest(
            node=call.text("id"), offset=call.number("offset"), tail_bytes=_SHOWN_LOG_BYTES
        )
        data, end = b"", request.offset
        async with contextlib.aclosing(call.invoke(request)) as pieces:
            async for piece in pieces:
                before = data if piece.offset == end else b""
                data = (before + piece.data)[-_SHOWN_LOG_BYTES:]
                end = piece.offset + len(piece.data)
        headers = {"Log-Start": str(end - len(data)), "Log-End": str(end)}
        return Response(data, headers=headers, media_type="application/octet-stream")

    async def events(self, call: HttpCall) -> Response:
        return JSONResponse(views.latest_events(self._state, call.app()))

    async def app(self, call: HttpCall) -> Response:
        app = call.app()
        if app not in self._state.apps.rows:
            return JSONResponse([])
        answer = await call.invoke(GetAppRequest(app=app))
        return JSONResponse([views.plain(status) for status in answer.app.statuses])

    async def clusters(self, call: HttpCall) -> Response:
        return await _relayed(call, ListClustersRequest(page_size=limits.PAGE_SIZE))

    async def hosts(self, call: HttpCall) -> Response:
        cluster, page = call.text("cluster"), call.text("page")
        return await _relayed(
            call, ListHostsRequest(cluster=cluster, page_token=page, page_size=views.PAGE)
        )

    async def status(self, call: HttpCall) -> Response:
        return await _relayed(call, GetStatusRequest())


async def _relayed(call: HttpCall, request: Any) -> Response:
    return JSONResponse(views.plain(await call.invoke(request)))
