"""Puts a ServiceError on the wire."""

from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from watchbill_server.errors import Reason, ServiceError

_REASONS = {
    StatusCode.INVALID_ARGUMENT: (
        Reason.INVALID_ARGUMENT,
        Reason.LIMIT_EXCEEDED,
        Reason.EXCEEDS_QUEUE,
        Reason.UNKNOWN_QUEUE,
    ),
    StatusCode.UNAUTHENTICATED: (Reason.TOKEN_MISSING, Reason.TOKEN_INVALID, Reason.TOKEN_EXPIRED),
    StatusCode.PERMISSION_DENIED: (Reason.SCOPE_TOO_LOW, Reason.WRONG_APP),
    StatusCode.NOT_FOUND: (
        Reason.NODE_NOT_FOUND,
        Reason.APP_NOT_FOUND,
        Reason.TOKEN_NOT_FOUND,
        Reason.JOB_NOT_FOUND,
        Reason.NODE_SET_NOT_FOUND,
        Reason.CLUSTER_NOT_FOUND,
        Reason.SERVICE_NOT_FOUND,
    ),
    StatusCode.ALREADY_EXISTS: (Reason.REQUEST_ID_REUSED, Reason.TOKEN_EXISTS),
    StatusCode.FAILED_PRECONDITION: (
        Reason.NO_TEMPLATE,
        Reason.NO_DASHBOARD,
        Reason.NODE_FAILED,
        Reason.NODE_RELEASED,
        Reason.TEMPLATE_FAILED,
        Reason.REQUEST_ENDED,
        Reason.NODE_SET_NOT_RUNNING,
        Reason.SCHEDULER_FAILED,
        Reason.NO_DRIVER,
        Reason.CLUSTER_IN_USE,
        Reason.VERSION_TOO_OLD,
    ),
    StatusCode.DEADLINE_EXCEEDED: (Reason.REQUEST_TIMED_OUT, Reason.SESSION_EXPIRED),
    StatusCode.OUT_OF_RANGE: (Reason.CURSOR_EXPIRED,),
    StatusCode.ABORTED: (Reason.DISPLACED,),
    StatusCode.RESOURCE_EXHAUSTED: (
        Reason.RATE_LIMITED,
        Reason.TOO_MANY_STREAMS,
        Reason.STORE_FULL,
    ),
    StatusCode.UNAVAILABLE: (
        Reason.STORE_UNAVAILABLE,
        Reason.REPLICA_STOPPING,
        Reason.SESSION_MOVED,
        Reason.RUNNER_UNREACHABLE,
        Reason.DRIVER_UNAVAILABLE,
        Reason.WATCH_BEHIND,
    ),
    StatusCode.INTERNAL: (Reason.INTERNAL,),
}
CODES = {reason: code for code, reasons in _REASONS.items() for reason in reasons}

# Clients take 8 KiB of trailers. The message goes twice, and escaping can triple it.
_LONGEST_MESSAGE = 1500


async def abort(context: "grpc.aio.ServicerContext[Any, Any]", error: ServiceError) -> NoReturn:
    code = CODES[error.reason]
    message = str(error).encode(errors="replace")[:_LONGEST_MESSAGE].decode(errors="ignore")
    about = {"node": error.node_id} if error.node_id else {}
    status = status_pb2.Status(code=code.value[0], message=message)
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=error.reason.name, domain="watchbill", metadata=about)
    )
    trailers = (
        ("watchbill-reason", error.reason.name),
        *((f"watchbill-{key}", value) for key, value in about.items()),
        ("grpc-status-details-bin", status.SerializeToString()),
    )
    await context.abort(code, message, trailers)
