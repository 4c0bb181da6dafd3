"""Passes a call on to the replica that holds what it needs, under the caller's own token."""

from collections.abc import AsyncGenerator, Callable
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from watchbill_server.api.calls import Call
from watchbill_server.errors import Reason, ServiceError

ResponseT = TypeVar("ResponseT", bound=Message)

_RELAYED = "watchbill-relayed"


def may_relay(call: Call) -> bool:
    """Returns whether a call may be forwarded. Once at most, so that it cannot loop."""
    return _RELAYED not in call.headers


class Relay:
    def __init__(self, dial: Callable[[str], grpc.aio.Channel]) -> None:
        self._dial = dial

    async def forward(
        self,
        call: Call,
        replica: str,
        request: Message,
        response_type: type[ResponseT],
        unreachable: ServiceError,
    ) -> AsyncGenerator[ResponseT, None]:
        """Yields another replica's responses. A unary call is a stream of one on the wire."""
        headers = (("authorization", f"Bearer {call.token}"), (_RELAYED, "true"))
        try:
            async with self._dial(replica) as channel:
                method: Any = channel.unary_stream(call.path)
                async for data in method(request.SerializeToString(), metadata=headers):
                    yield response_type.FromString(data)
        except grpc.aio.AioRpcError as error:
            reason = dict(tuple(error.trailing_metadata() or ())).get("watchbill-reason")
            if reason in Reason.__members__:
                raise ServiceError(Reason[str(reason)], error.details() or "") from None
            raise unreachable from None
