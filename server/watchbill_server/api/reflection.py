"""Server reflection, behind the same gate as everything else."""

from collections.abc import Iterable
from typing import Any

import grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2

from watchbill.v1.admin_pb2 import SCOPE_READ
from watchbill_server.api.calls import Call, Calls
from watchbill_server.api.routing import needs, route


class _ReflectionHandlers:
    def __init__(self, services: Iterable[str]) -> None:
        self._servicer: Any = reflection.aio.ReflectionServicer(services)

    @needs(SCOPE_READ)
    async def server_reflection_info(self, call: Call[Any]) -> None:
        async for answer in self._servicer.ServerReflectionInfo(call.messages(), call.context):
            await call.send(answer)


def reflection_routes(services: Iterable[str], calls: Calls) -> list[grpc.GenericRpcHandler]:
    """The two versions of the protocol differ in name alone."""
    descriptor: Any = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]
    handlers = _ReflectionHandlers([*services, descriptor.full_name])
    return [
        route(descriptor, [handlers], calls, name)
        for name in (descriptor.full_name, "grpc.reflection.v1.ServerReflection")
    ]
