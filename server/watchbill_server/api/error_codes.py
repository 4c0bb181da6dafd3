"""Translates a ServiceError into a gRPC status and trailers."""

from typing import Any, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2
from grpc import StatusCode

from watchbill_server.errors import Reason, ServiceError

CODES = {reason: StatusCode[reason.code] for reason in Reason}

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
