"""Handles EventService's RPCs, which watch and publish events."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator

from watchbill._event_kinds import KINDS, RESERVED_PREFIXES
from watchbill.v1 import event_pb2 as pb
from watchbill_server import limits
from watchbill_server.api import validation
from watchbill_server.api.calls import Call
from watchbill_server.api.watches import Watches
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.events import reading
from watchbill_server.records.records_pb2 import EventBatch
from watchbill_server.store.indexes.event_log import PackedEvents
from watchbill_server.store.replica_lease import disconnected_error
from watchbill_server.store.state import request_key
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn

_BOOKMARK_EVERY = 2.0
"""Seconds between messages that only move a filtered reader's cursor, so that it stays good."""


class EventHandlers:
    def __init__(self, store: Store, watches: Watches) -> None:
        self._store = store
        self._state = store.state
        self._watches = watches

    async def watch_events(
        self, request: pb.WatchEventsRequest, call: Call
    ) -> AsyncIterator[pb.WatchEventsResponse]:
        state = self._state
        app = validation.app(request.app, call.caller, optional=True)
        kinds = {validation.name("kinds", kind) for kind in request.kinds}
        if request.after and request.from_now:
            raise validation.invalid("after", "give either a cursor or from_now")
        sent_at = None
        async with self._watches.follow([state.event_log]) as rounds:
            async for changed in rounds:
                if changed is None:
                    place = self._start(request)
                elif self._watches.stale:
                    # Silence would read as "nothing has happened".
                    raise disconnected_error(self._store)
                goal = reading.newest(state)
                while place < goal or sent_at is None:
                    events, place = reading.page_after(state, place, app, kinds)
                    is_last = request.no_follow and place >= goal
                    is_due = sent_at is None or time.monotonic() > sent_at + _BOOKMARK_EVERY
                    if events or is_due or is_last:
                        sent_at = time.monotonic()
                        cursor = reading.cursor_of(state, place)
                        yield pb.WatchEventsResponse(events=events, cursor=cursor)
                    await asyncio.sleep(0)
                if request.no_follow:
                    return

    async def publish_event(
        self, request: pb.PublishEventRequest, call: Call
    ) -> pb.PublishEventResponse:
        state, event = self._state, _checked_event(request, call)
        request_id = validation.identifier("request_id", request.request_id) or uuid.uuid4().hex
        key = request_key(event.app, request_id)

        def decide() -> Txn | None:
            if key in state.events.rows:
                return None
            data = EventBatch(time=time.time(), events=[event]).SerializeToString()
            return Txn().put(state.events, key, PackedEvents.decode(key, data))

        await self._store.transact(decide)
        [stored] = reading.unpack(state, state.events.rows[key])
        if (stored.kind, stored.message, stored.data) != (event.kind, event.message, event.data):
            raise ServiceError(
                Reason.REQUEST_ID_REUSED,
                f"request_id: {request_id!r} was used for another event. Use a new id.",
            )
        return pb.PublishEventResponse(event=stored)

    def _start(self, request: pb.WatchEventsRequest) -> reading.Place:
        if request.after:
            return reading.place_of(self._state, request.after)
        return (reading.newest if request.from_now else reading.floor)(self._state)


def _checked_event(request: pb.PublishEventRequest, call: Call) -> pb.Event:
    app, kind = validation.app(request.app, call.caller), validation.name("kind", request.kind)
    if kind.lower() in KINDS or kind.lower().startswith(RESERVED_PREFIXES):
        raise validation.invalid(
            "kind", f"{kind!r} is kept for the service; use a name such as 'myapp.{kind[:50]}'"
        )
    size = validation.size_of([request.message, *request.data, *request.data.values()])
    validation.within("message and data", size, limits.EVENT_BYTES, "bytes")
    return pb.Event(
        app=app,
        kind=kind,
        message=request.message,
        data=request.data,
        node_id=call.caller.node_id,
        token_name=call.caller.token_name,
    )
