"""Handles gRPC's server reflection, behind the same interceptor as every other RPC."""

from collections.abc import Iterable
from typing import Any

from grpc_reflection.v1alpha import reflection

from watchbill_server.api.calls import Call


class ReflectionHandlers:
    def __init__(self, services: Iterable[str]) -> None:
        self._servicer: Any = reflection.aio.ReflectionServicer(services)

    async def server_reflection_info(self, call: Call) -> None:
        async for answer in self._servicer.ServerReflectionInfo(call.messages(), call.context):
            await call.send(answer)
