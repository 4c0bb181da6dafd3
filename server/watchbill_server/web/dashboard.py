"""Handles the dashboard's own routes. They are internal, and may change in any release."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from watchbill.v1.admin_pb2 import GetStatusRequest
from watchbill.v1.app_pb2 import GetAppHistoryRequest, GetAppRequest
from watchbill.v1.cluster_pb2 import GetNodeRequest
from watchbill.v1.node_set_pb2 import GetNodeSetRequest
from watchbill.v1.resource_pb2 import ListClustersRequest, ListHostsRequest
from watchbill_server import limits
from watchbill_server.access import sign_ins
from watchbill_server.api import validation
from watchbill_server.model.nodes import find_node
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.web import log_pages, views
from watchbill_server.web.auth import HttpCall, call_of
from watchbill_server.web.node_summary import NodeSummary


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
            (self.overview, ("app", *views.Filter._fields, "skip", "problems")),
            (self.node, ("id",)),
            (self.usage, ("id",)),
            (self.node_set, ("id", "skip")),
            (log_pages.log, ("id", "offset")),
            (log_pages.lines, ("id", "offset", "seen", "find")),
            (self.renewal, ()),
            (self.events, ("app",)),
            (self.app, ("app",)),
            (self.clusters, ()),
            (self.hosts, ("cluster", "skip")),
            (self.status, ()),
        ]

    async def sign_in(self, request: Request) -> Response:
        code = call_of(request).token
        return JSONResponse(
            {"token": await sign_ins.redeem(self._store, self._replica_lease.id, code)}
        )

    async def renewal(self, call: HttpCall) -> Response:
        return JSONResponse(sign_ins.renewal(self._state, self._replica_lease.id, call.call.token))

    async def renew(self, request: Request) -> Response:
        ticket, challenge = call_of(request).token, request.query_params.get("challenge", "")
        return JSONResponse(
            await sign_ins.renew(self._store, self._replica_lease.id, ticket, challenge)
        )

    async def overview(self, call: HttpCall) -> Response:
        state, app = self._state, call.app()
        groups = self._summary.groups(app)
        wanted = views.Filter(*map(call.text, views.Filter._fields))
        return JSONResponse(
            {
                "stale": not self._replica_lease.healthy,
                "now": time.time(),
                "apps": views.apps(state, self._summary, call.caller.app, app),
                "members": views.members(state, app),
                "problems": views.problems(state, groups, every=call.text("problems") == "all"),
                "nodes": views.nodes(groups, wanted, call.number("skip")),
            }
        )

    async def node(self, call: HttpCall) -> Response:
        name = validation.name("id", call.text("id"))
        return JSONResponse(views.node(self._state, find_node(self._state, call.caller.app, name)))

    async def usage(self, call: HttpCall) -> Response:
        return await _relayed(call, GetNodeRequest(node=call.text("id"), usage=True))

    async def node_set(self, call: HttpCall) -> Response:
        shown = (await call.invoke(GetNodeSetRequest(node_set=call.text("id")))).node_set
        skip = call.number("skip")
        ranks = [views.plain(node) for node in shown.nodes[skip : skip + views.PAGE]]
        shown.ClearField("nodes")
        page = {"shown": ranks, "count": shown.size, "skip": skip, "page_size": views.PAGE}
        return JSONResponse({"set": views.plain(shown), "ranks": page})

    async def events(self, call: HttpCall) -> Response:
        return JSONResponse(views.latest_events(self._state, call.app()))

    async def app(self, call: HttpCall) -> Response:
        app = call.app()
        if app not in self._state.apps.rows:
            return JSONResponse({})
        shown = views.plain((await call.invoke(GetAppRequest(app=app))).app)
        history = views.plain(await call.invoke(GetAppHistoryRequest(app=app)))
        return JSONResponse({name: shown.get(name) for name in ("statuses", "reverted")} | history)

    async def clusters(self, call: HttpCall) -> Response:
        return await _relayed(call, ListClustersRequest(page_size=limits.PAGE_SIZE))

    async def hosts(self, call: HttpCall) -> Response:
        request = ListHostsRequest(cluster=call.text("cluster"), page_size=limits.PAGE_SIZE)
        found = []
        while True:
            answer = await call.invoke(request)
            found += answer.hosts
            if not answer.next_page_token:
                return JSONResponse(views.hosts(found, call.number("skip")))
            request.page_token = answer.next_page_token

    async def status(self, call: HttpCall) -> Response:
        return await _relayed(call, GetStatusRequest())


async def _relayed(call: HttpCall, request: Any) -> Response:
    return JSONResponse(views.plain(await call.invoke(request)))
