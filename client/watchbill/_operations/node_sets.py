"""Waits for node sets, and execs commands on their ranks."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncGenerator

from watchbill import _errors as errors
from watchbill._convert.decode import decode
from watchbill._operations.requests import ChangeReporter, OnChange
from watchbill._results import CommandOutput, NodeSet
from watchbill._runtime.background import wait_for
from watchbill._shared.values import format_duration
from watchbill._transport.connection import Connection
from watchbill._transport.grpc_errors import add_to_message
from watchbill.v1 import cluster_pb2, node_set_pb2

_LAST_GET_SECONDS = 5.0


async def get(connection: Connection, app: str, set_id: str) -> NodeSet:
    response = await connection.call(node_set_pb2.GetNodeSetRequest(app=app, node_set=set_id))
    return decode(NodeSet, response.node_set)


async def wait(
    connection: Connection,
    request: node_set_pb2.WaitNodeSetRequest,
    seconds: float | None,
    on_change: OnChange | None,
) -> NodeSet:
    known = await get(connection, request.app, request.node_set)
    watch = cluster_pb2.WatchNodesRequest(
        app=known.app, request_id=known.request_id, include_ended=True
    )
    progress = ChangeReporter(connection, watch, on_change)
    try:
        response = await wait_for(seconds, progress.during(request))
    except asyncio.TimeoutError as error:
        if seconds is None or isinstance(error, errors.WatchbillError):
            raise
        with contextlib.suppress(errors.WatchbillError, asyncio.TimeoutError):
            known = await wait_for(_LAST_GET_SECONDS, get(connection, known.app, known.id))
        goal = "complete" if request.until_complete else "ready"
        raise errors.TimedOutError(
            f"the set {known.id} is not {goal} after {format_duration(seconds)} "
            f"({known.message.rstrip('.') or known.state}); wait longer, or free it",
            reason="WAIT_TIMED_OUT",
        ) from None
    node_set = decode(NodeSet, response.node_set)
    for node in node_set.nodes:
        await progress.report(node)
    return node_set


async def command_output(
    connection: Connection, request: node_set_pb2.RunCommandRequest
) -> AsyncGenerator[CommandOutput, None]:
    # A call that is safe to repeat finds a replica that serves.
    await get(connection, request.app, request.node_set)
    try:
        async with contextlib.aclosing(connection.stream_once(request)) as responses:
            async for response in responses:
                yield decode(CommandOutput, response)
    except errors.UnavailableError as error:
        add_to_message(error, "The command may have run, in part or whole, and was not repeated")
        raise


async def whole_by_rank(pieces: AsyncGenerator[CommandOutput, None]) -> list[CommandOutput]:
    by_rank: dict[int, list[CommandOutput]] = {}
    async with contextlib.aclosing(pieces):
        async for piece in pieces:
            by_rank.setdefault(piece.rank, []).append(piece)
    return [
        dataclasses.replace(own[-1], data=b"".join(piece.data for piece in own))
        for _, own in sorted(by_rank.items())
    ]
