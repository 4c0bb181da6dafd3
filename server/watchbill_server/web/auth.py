"""Admits HTTP requests under gRPC's tokens, scopes and limits, and puts errors into HTTP."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from typing import Any, cast

from google.protobuf.message import Message
from grpc import StatusCode
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from watchbill._shared.values import suggest
from watchbill.v1.admin_pb2 import SCOPE_READ
from watchbill.v1.member_pb2 import Role
from watchbill_server.access.credentials import Caller
from watchbill_server.api import validation
from watchbill_server.api.calls import Call
from watchbill_server.api.error_codes import CODES
from watchbill_server.api.routing import call_handler
from watchbill_server.api.services import Services
from watchbill_server.errors import ServiceError
from watchbill_server.store.member_keys import ROLES

Endpoint = Callable[[Request], Awaitable[Response]]

_STATUSES = {
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.INTERNAL: 500,
    StatusCode.UNAVAILABLE: 503,
}


@dataclass(frozen=True)
class HttpCall:
    """An authenticated HTTP request whose caller has the read scope."""

    request: Request
    call: Call
    services: Services

    @property
    def caller(self) -> Caller:
        return self.call.caller

    def text(self, name: str) -> str:
        return self.request.query_params.get(name, "").strip()

    def number(self, name: str) -> int:
        text = self.text(name) or "0"
        if not text.isdecimal() or len(text) > 18:
            raise validation.invalid(name, "give a whole number, from 0")
        return int(text)

    def app(self) -> str:
        """Returns the app that the request is about, or "" for all."""
        return validation.app(self.text("app"), self.caller, optional=True)

    def roles(self) -> tuple[Role.ValueType, ...]:
        """Returns the role that the request is about, or all."""
        role = self.text("role")
        return (validation.word("role", role, ROLES),) if role else tuple(ROLES.values())

    def invoke(self, request: Message) -> Any:
        """Calls an RPC's handler, as if this caller had sent the request over gRPC."""
        return call_handler(request, self.services.rpcs, self.call)


def guarded(
    services: Services,
    as_stored: Callable[[str], str],
    answer: Callable[[HttpCall], Awaitable[Response]],
    parameters: Collection[str],
) -> Endpoint:
    async def endpoint(request: Request) -> Response:
        call = call_of(request)
        call.token = as_stored(call.token)
        try:
            await services.calls.authenticate(call, job=False)
            call.caller.require(SCOPE_READ, request.scope["path"])
            async with services.calls.open(call):
                _check_names(request, parameters)
                return await answer(HttpCall(request, call, services))
        except asyncio.CancelledError:
            if not call.ended_by:
                raise
            return refusal(request, call.ended_by)
        finally:
            call.finish()

    return endpoint


def call_of(request: Request) -> Call:
    """Builds a Call that carries the request's token. It has no stream to read or write."""
    return Call(cast(Any, _Context(request)), "", Message)


def refusal(_: Request, error: Exception) -> Response:
    assert isinstance(error, ServiceError)
    status = _STATUSES.get(CODES[error.reason], 400)
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    return JSONResponse({"reason": error.reason.name, "message": str(error)}, status, headers)


@dataclass(frozen=True)
class _Context:
    request: Request

    def invocation_metadata(self) -> list[tuple[str, str]]:
        return [("authorization", self.request.headers.get("authorization", ""))]


def _check_names(request: Request, known: Collection[str]) -> None:
    """Rejects unknown and repeated parameters, which would silently give the wrong list."""
    for name in request.query_params:
        if name not in known:
            hint = suggest(name[:100], known) if known else "this route takes none"
            raise validation.invalid(repr(name[:100]), f"there is no such parameter; {hint}")
        if len(request.query_params.getlist(name)) > 1:
            raise validation.invalid(name, "it is given twice; give it once")
