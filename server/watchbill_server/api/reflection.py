"""Server reflection, behind the same gate as everything else."""

from collections.abc import Iterable
from typing import Any

from grpc_reflection.v1alpha import reflection

from watchbill_server.api.calls import Call


class ReflectionHandlers:
    def __init__(self, services: Iterable[str]) -> None:
        self._servicer: Any = reflection.aio.ReflectionServicer(services)

    async def server_reflection_info(self, call: Call[Any]) -> None:
        async for answer in self._servicer.ServerReflectionInfo(call.messages(), call.context):
            await call.send(answer)
