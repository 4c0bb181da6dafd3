"""Resumes watches of members, nodes, logs and events across reconnects, with no gap or repeat."""

import dataclasses
import math
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, TypeVar

from watchbill._convert.decode import decode
from watchbill._results import Event, LogChunk, MemberUpdate, NodeUpdate, Supervisors
from watchbill._runtime.background import BackgroundTask
from watchbill._transport.connection import Connection, Reconnected
from watchbill.v1 import cluster_pb2, event_pb2

UpdateT = TypeVar("UpdateT", MemberUpdate, NodeUpdate)


async def supervisor_lists(
    connection: Connection, request: cluster_pb2.WatchSupervisorsRequest
) -> AsyncGenerator[Supervisors, None]:
    last: Supervisors | None = None
    async with aclosing(connection.stream(request, endless=True)) as responses:
        async for response in responses:
            if not isinstance(response, Reconnected):
                current = decode(Supervisors, response)
                if last and current.stale and current.revision < last.revision:
                    current = dataclasses.replace(last, stale=True)
            elif last and response.is_outage:
                current = dataclasses.replace(last, stale=True)
            else:
                continue
            has_changed = not last or (last.addresses, last.stale) != (
                current.addresses,
                current.stale,
            )
            last = current
            if has_changed:
                yield current


async def updates(
    connection: Connection, request: Any, result: type[UpdateT]
) -> AsyncGenerator[UpdateT, None]:
    """Joins each update's parts. An outage is one empty, stale update; a snapshot follows it."""
    whole: Any = None
    last: Any = None
    async with aclosing(connection.stream(request, endless=True)) as responses:
        async for response in responses:
            if isinstance(response, Reconnected):
                whole = None
                if response.is_outage and last is not None and not last.stale:
                    last = type(last)(revision=last.revision, stale=True)
                    yield decode(result, last)
                continue
            if whole is None:
                whole = response
            else:
                whole.MergeFrom(response)
            if not response.more:
                last, whole = whole, None
                yield decode(result, last)


async def node_id(connection: Connection, app: str, node: str) -> str:
    """Resolves an address to a node's id, so that a retry cannot hit the address's next node."""
    if ":" not in node:
        return node
    return str((await connection.call(cluster_pb2.GetNodeRequest(app=app, node=node))).node.id)


async def log_chunks(
    connection: Connection, request: cluster_pb2.StreamLogsRequest
) -> AsyncGenerator[LogChunk, None]:
    request.node = await node_id(connection, request.app, request.node)
    outage_timeout = math.inf if request.follow else None
    stream = connection.stream(request, endless=False, outage_timeout=outage_timeout)
    async with aclosing(stream) as responses:
        async for response in responses:
            if not isinstance(response, Reconnected):
                request.offset = response.offset + len(response.data)
                request.ClearField("tail")
                request.ClearField("tail_bytes")
                if response.data:
                    yield decode(LogChunk, response)


async def newest_cursor(connection: Connection) -> str:
    request = event_pb2.WatchEventsRequest(from_now=True, no_follow=True)
    async for _ in event_pages(connection, request):
        pass
    return request.after


def mark_now(connection: Connection) -> BackgroundTask[str]:
    """Fetches the newest cursor, as a barrier: the client's later calls come after it."""
    return connection.before_later_calls(newest_cursor(connection))


async def event_pages(
    connection: Connection, request: event_pb2.WatchEventsRequest
) -> AsyncGenerator[list[Event], None]:
    """Yields pages of events, and keeps `request.after` at the end of the last page."""
    follow = not request.no_follow
    stream = connection.stream(request, endless=follow, outage_timeout=math.inf if follow else None)
    async with aclosing(stream) as responses:
        async for response in responses:
            if not isinstance(response, Reconnected):
                request.after, request.from_now = response.cursor, False
                yield [decode(Event, event) for event in response.events]


async def events(
    connection: Connection, request: event_pb2.WatchEventsRequest, start: BackgroundTask[str] | None
) -> AsyncGenerator[Event, None]:
    if start:
        await start.ended()
        request.after = start.outcome.result()
    async with aclosing(event_pages(connection, request)) as stream:
        async for page in stream:
            for event in page:
                yield event
