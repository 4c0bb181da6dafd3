"""Reads events without a gap or a repeat, whatever breaks."""

import math
from collections.abc import AsyncGenerator
from contextlib import aclosing

from watchbill._convert.decode import decode
from watchbill._results import Event
from watchbill._runtime.background import BackgroundTask
from watchbill._transport.connection import Connection, Reconnected
from watchbill.v1 import event_pb2


async def newest_cursor(connection: Connection) -> str:
    request = event_pb2.WatchEventsRequest(from_now=True, no_follow=True)
    async for _ in pages(connection, request):
        pass
    return request.after


def mark_now(connection: Connection) -> BackgroundTask[str]:
    """Asks for the newest cursor at once, so that whatever this client does next comes after it."""
    return connection.before_later_calls(newest_cursor(connection))


async def pages(
    connection: Connection, request: event_pb2.WatchEventsRequest
) -> AsyncGenerator[list[Event], None]:
    """`request.after` is the end of the page that was yielded last."""
    follow = not request.no_follow
    stream = connection.stream(request, endless=follow, patience=math.inf if follow else None)
    async with aclosing(stream) as responses:
        async for response in responses:
            if not isinstance(response, Reconnected):
                request.after, request.from_now = response.cursor, False
                yield [decode(Event, event) for event in response.events]


async def one_by_one(
    connection: Connection, request: event_pb2.WatchEventsRequest, start: BackgroundTask[str] | None
) -> AsyncGenerator[Event, None]:
    if start:
        await start.ended()
        request.after = start.outcome.result()
    async with aclosing(pages(connection, request)) as stream:
        async for page in stream:
            for event in page:
                yield event
