"""A grpcio server that only holds Register streams over TLS. It prints its port.

It answers each message with the same bytes, and checks and stores nothing. It has a replica's
event loop, gRPC options and settings for garbage collection, and imports nothing else of ours.
"""

import asyncio
import gc
import json
import resource
import sys
from pathlib import Path
from typing import Any

import grpc
import uvloop

from watchbill.v1.cluster_pb2 import RegisterRequest, RegisterResponse


async def _register(_: object, context: Any) -> None:
    pings = RegisterRequest.FromString(await context.read()).join.pings
    answer = RegisterResponse(session_id="0" * 32, pings=pings)
    answer.heartbeat_interval.FromMilliseconds(3333)
    data = answer.SerializeToString()
    await context.write(data)
    while await context.read() is not grpc.aio.EOF:
        await context.write(data)


async def _serve(folder: Path, options: list[Any]) -> None:
    methods = {"Register": grpc.stream_stream_rpc_method_handler(_register)}
    handler = grpc.method_handlers_generic_handler("watchbill.v1.ClusterService", methods)
    server = grpc.aio.server(handlers=[handler], options=[tuple(one) for one in options])
    pair = (folder / "key.pem").read_bytes(), (folder / "cert.pem").read_bytes()
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
    await server.start()
    gc.freeze()
    gc.set_threshold(20_000)
    print(port, flush=True)
    await asyncio.Future()


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvloop.run(_serve(Path(sys.argv[1]), json.loads(sys.argv[2])))
