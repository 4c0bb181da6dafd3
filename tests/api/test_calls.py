"""A write that is interrupted while gRPC is still at it, on a real gRPC server."""

import asyncio
import contextlib

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from watchbill_server.api.routing import route
from watchbill_server.errors import Reason, ServiceError

FIRST = health_pb2.HealthCheckResponse(status="SERVING")
SECOND = health_pb2.HealthCheckResponse(status="NOT_SERVING")


@contextlib.asynccontextmanager
async def stream_from(handler):
    row = None, lambda _, call: handler(call)
    rpcs = dict.fromkeys(["Check", "List", "Watch"], row)
    server = grpc.aio.server()
    service = health_pb2.DESCRIPTOR.services_by_name["Health"]
    server.add_generic_rpc_handlers([route(service, rpcs, None)])
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    try:
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            request = health_pb2.HealthCheckRequest()
            yield health_pb2_grpc.HealthStub(channel).Watch(request, timeout=20)
    finally:
        await server.stop(None)


async def test_a_stream_that_is_ended_during_its_first_write_gets_its_error():
    async def handler(call):
        error = ServiceError(Reason.STORE_UNAVAILABLE, "Go elsewhere.")
        asyncio.get_running_loop().call_soon(call.end, error)
        yield FIRST
        await asyncio.Future()

    async with stream_from(handler) as stream:
        with contextlib.suppress(grpc.RpcError):
            async for _ in stream:
                pass
        assert await stream.details() == "Go elsewhere."


async def test_a_sender_that_is_cancelled_costs_the_next_one_no_message():
    async def handler(call):
        sender = asyncio.create_task(call.send(FIRST))
        await asyncio.sleep(0)
        sender.cancel()
        yield SECOND

    async with stream_from(handler) as stream:
        assert [message async for message in stream] == [FIRST, SECOND]


async def test_a_handler_that_returns_during_its_first_write_still_ends_its_stream():
    async def handler(call):
        sender = asyncio.create_task(call.send(FIRST))
        await asyncio.sleep(0)
        sender.cancel()
        for message in ():
            yield message

    async with stream_from(handler) as stream:
        assert [message async for message in stream] == [FIRST]
