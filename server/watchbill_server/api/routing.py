"""Binds each RPC to its handler, behind one interceptor that checks credentials and limits."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message

from watchbill.v1.admin_pb2 import SCOPE_ADMIN, SCOPE_ALLOCATE, SCOPE_HOST, SCOPE_UNSPECIFIED, Scope
from watchbill_server.api.calls import Call, Calls
from watchbill_server.api.error_codes import CODES, abort
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.store import audit
from watchbill_server.telemetry import metrics

log = logging.getLogger(__name__)

_SUBJECTS = {"app", "request_id", "node", "node_set", "template", "count", "name", "job", "cluster"}
A_JOB = SCOPE_UNSPECIFIED
"""In place of a scope: the caller must be a job."""
NO_CREDENTIAL = None
"""In place of a scope: for health checks, and for xDS, whose handler checks the token itself."""
RpcTable = Mapping[str, tuple[Scope.ValueType | None, Callable[..., Any]]]
"""The scope that each RPC needs, and its handler, by the RPC's name.

A handler of a single request takes it and the Call, and returns or yields its responses.
It may yield bytes, for a response that many callers share.
A handler of a request stream takes the Call alone, and reads and sends through that.
"""


def route(
    service: ServiceDescriptor, rpcs: RpcTable, calls: Calls, name: str = ""
) -> grpc.GenericRpcHandler:
    methods = {}
    for method in service.methods:
        if method.client_streaming:
            kind: Any = grpc.stream_stream_rpc_method_handler
        elif method.server_streaming:
            kind = grpc.unary_stream_rpc_method_handler
        else:
            kind = grpc.unary_unary_rpc_method_handler
        methods[method.name] = kind(_intercepted(method, rpcs, calls))
    return grpc.method_handlers_generic_handler(name or service.full_name, methods)


def call_handler(request: Message, rpcs: RpcTable, call: Call) -> Any:
    """Checks the scope and calls a request's handler, for an authenticated HTTP call."""
    name = request.DESCRIPTOR.name.removesuffix("Request")
    services: Any = request.DESCRIPTOR.file.services_by_name.values()
    [method] = [one.methods_by_name[name] for one in services if name in one.methods_by_name]
    scope, handler = rpcs[name]
    call.caller.require(scope or SCOPE_ADMIN, name)
    call.path = _path_of(method)
    return handler(request, call)


def _subject_of(request: Message) -> dict[str, str]:
    """Returns the fields that say what a call is about. None of them holds a secret."""
    subject: dict[str, str] = {}
    for field, value in request.ListFields():
        if field.name == "workers" and isinstance(value, Message):
            subject |= _subject_of(value)
        elif field.name in _SUBJECTS:
            subject[field.name] = str(getattr(value, "name", value)).strip()[:200]
    return subject


def _path_of(method: MethodDescriptor) -> str:
    return f"/{method.containing_service.full_name}/{method.name}"


def _intercepted(
    method: MethodDescriptor, rpcs: RpcTable, calls: Calls
) -> Callable[[Any, Any], Awaitable[bytes | None]]:
    """Wraps a handler with authentication, limits, metrics and the translation of errors."""
    request_type = message_factory.GetMessageClass(method.input_type)
    path = _path_of(method)
    scope, handler = rpcs[method.name]
    # A newer runner may say more than is known here, and so may health checks and reflection.
    check = calls.check_features if path.startswith("/watchbill.v1.") else None

    async def run(call: Call, data: bytes) -> bytes | None:
        if scope is None:
            return await handle(call, data)
        await calls.authenticate(call, job=scope == A_JOB)
        if scope == A_JOB and not call.caller.job_tag:
            raise ServiceError(Reason.SCOPE_TOO_LOW, "Only a job's own runner may call this.")
        if scope != SCOPE_HOST:  # Its handler checks that, once it knows the pool.
            call.caller.require(scope, method.name)
        async with calls.open(call):
            return await handle(call, data)

    async def handle(call: Call, data: bytes) -> bytes | None:
        if method.client_streaming:
            await handler(call)
        elif method.server_streaming:
            async with contextlib.aclosing(handler(call.parse(data), call)) as responses:
                async for response in responses:
                    is_encoded = isinstance(response, bytes)
                    await (call.post(response) if is_encoded else call.send(response))
        else:
            return bytes((await answer(call, data)).SerializeToString())
        return None

    async def answer(call: Call, data: bytes) -> Any:
        try:
            return await audited(call, call.parse(data))
        except ServiceError as error:
            # The scheduler may have a new partition. A call refused for this has changed nothing.
            discover = calls.discover_queues
            if not (error.reason is Reason.UNKNOWN_QUEUE and discover and await discover()):
                raise
        return await audited(call, call.parse(data))

    async def audited(call: Call, request: Message) -> Any:
        if (scope or 0) < SCOPE_ALLOCATE:
            return await handler(request, call)
        with audit.acting(method.name, call.caller.token_name, _subject_of(request)):
            return await handler(request, call)

    async def interceptor(data: Any, context: Any) -> bytes | None:
        call = Call(context, path, request_type, check)
        metrics.CALLS.labels(method.name).inc()
        try:
            response = await run(call, data)
            await call.flush()
            return response
        except ServiceError as refusal:
            error = refusal
        except asyncio.CancelledError:
            if not call.ended_by:
                raise
            error = call.ended_by
        except Exception:
            log.exception("%s failed", method.name)
            error = ServiceError(
                Reason.INTERNAL, "The service has a bug. Its log has the details; please report it."
            )
        finally:
            call.finish()
        metrics.CALL_ERRORS.labels(method.name, CODES[error.reason].name).inc()
        await call.flush()
        with contextlib.suppress(grpc.aio.InternalError):
            await abort(context, error)
        return None

    return interceptor
