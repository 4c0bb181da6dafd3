"""Lists every HTTP route, and adds the headers that keep other origins out."""

import ipaddress
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from watchbill_server.access import sign_ins
from watchbill_server.api.services import Services
from watchbill_server.errors import ServiceError
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.web.auth import Endpoint, guarded, refusal
from watchbill_server.web.dashboard import Dashboard
from watchbill_server.web.members import PARAMETERS, Members
from watchbill_server.web.node_summary import NodeSummary
from watchbill_server.web.port import Port
from watchbill_server.web.prometheus import Prometheus

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def make_site(
    store: Store, replica_lease: ReplicaLease, services: Services, port: Port, *, insecure: bool
) -> ASGIApp:
    summary = NodeSummary(store.state)
    prometheus = Prometheus(store, replica_lease, services.watches, summary)
    members = Members(store.state, replica_lease, services.watches)
    dashboard = Dashboard(store, replica_lease, summary)
    guard = partial(guarded, services, partial(sign_ins.as_stored, store.state, replica_lease.id))

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readiness(request: Request) -> Response:
        replica_lease.require_healthy()
        return await health(request)

    public = [
        Route("/", _file(_STATIC / "index.html")),
        Route("/healthz", health),
        Route("/readyz", readiness),
        Route("/metrics", guard(prometheus.metrics, ())),
        Route("/discovery/prometheus", guard(prometheus.targets, ("app", "role"))),
        Route("/v1/apps/{app}/members", guard(members.list, PARAMETERS)),
    ]
    # These serve the dashboard alone, and may change in any release.
    internal = [
        *(Route(f"/internal/static/{path.name}", _file(path)) for path in _STATIC.iterdir()),
        Route("/internal/sign-in", dashboard.sign_in, methods=["POST"]),
        Route("/internal/renew", dashboard.renew, methods=["POST"]),
        *(
            Route(f"/internal/{answer.__name__}", guard(answer, parameters))
            for answer, parameters in dashboard.reads()
        ),
    ]
    site = Starlette(routes=[*public, *internal], exception_handlers={ServiceError: refusal})
    return _with_headers(_only_for_host(site, port.host) if insecure else site)


def _file(path: Path) -> Endpoint:
    async def endpoint(_: Request) -> Response:
        return Response(path.read_bytes(), media_type=_MEDIA_TYPES.get(path.suffix))

    return endpoint


def _with_headers(site: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await site(scope, receive, send_with_headers)

    return wrapped


def _only_for_host(site: ASGIApp, host: str) -> ASGIApp:
    """Rejects other Host headers, so that DNS rebinding cannot read an insecure service."""
    wrong_host = PlainTextResponse(f"An insecure service answers only to {host}.\n", 421)

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        given = Headers(scope=scope).get("host", "").lower()
        name = given[1:].partition("]")[0] if given.startswith("[") else given.partition(":")[0]
        is_ours = name in ("localhost", host.lower()) or _is_ip_address(name)
        await (site if is_ours else wrong_host)(scope, receive, send)

    return wrapped


def _is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True
