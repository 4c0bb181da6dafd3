"""Encodes cursors, and reads the events after one. Does no I/O."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from watchbill.v1.event_pb2 import Event
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.records.records_pb2 import EventBatch, EventFloor
from watchbill_server.store.indexes.event_log import PackedEvents
from watchbill_server.store.state import ONLY, State
from watchbill_server.store.tables import Row

_CURSOR = re.compile(r"([0-9a-z]+)-([0-9a-f]{12})([0-9a-f]{4})")
_MOST_BYTES = 2**19
_MOST_LOOKED_AT = 2000
"""Events that one step goes through, so that a long read leaves time for other callers."""


class Place(NamedTuple):
    """An event's position: its transaction's revision, and its index in that transaction."""

    revision: int
    position: int


class Page(NamedTuple):
    events: list[Event]
    end: Place


def cursor_of(state: State, place: Place) -> str:
    return f"{state.installation.epoch}-{place.revision:012x}{place.position:04x}"


def place_of(state: State, cursor: str) -> Place:
    if not (parts := _CURSOR.fullmatch(cursor.strip())):
        raise ServiceError(
            Reason.INVALID_ARGUMENT,
            f"after: {cursor[:100]!r} is not a cursor; give that of an event, or nothing.",
        )
    place = Place(int(parts[2], 16), int(parts[3], 16))
    if parts[1] != state.installation.epoch or place > newest(state):
        raise ServiceError(
            Reason.CURSOR_EXPIRED,
            "The cursor is another service's, or from before etcd was restored. "
            "List the nodes afresh, and read on from now or from the oldest event kept.",
        )
    return place


def floor(state: State) -> Place:
    """Returns the position after which every event is still kept."""
    dropped = state.event_floors.get(ONLY) or EventFloor()
    return Place(dropped.revision, dropped.index)


def newest(state: State) -> Place:
    row = state.event_log.newest
    return Place(row.revision, row.value.size - 1) if row else floor(state)


def page_after(state: State, place: Place, app: str, kinds: Collection[str]) -> Page:
    if place < floor(state):
        raise ServiceError(
            Reason.CURSOR_EXPIRED,
            "Events after the cursor are no longer kept. List the nodes afresh, and read on from "
            "now or from the oldest event kept. To keep more, raise `events` and `keep_events` "
            "under [limits].",
        )
    found: list[Event] = []
    size = looked_at = 0
    end = place
    for row in state.event_log.since(place.revision):
        if not app or app in row.value.apps:
            first = place.position + 1 if row.revision == place.revision else 0
            for event in unpack(state, row, first):
                if app in ("", event.app) and (not kinds or event.kind in kinds):
                    found.append(event)
                    size += event.ByteSize()
        end = Place(row.revision, row.value.size - 1)
        looked_at += row.value.size
        if size > _MOST_BYTES or (looked_at > _MOST_LOOKED_AT and end > place):
            break
    return Page(found, end)


def unpack(state: State, row: Row[PackedEvents], first: int = 0) -> Iterator[Event]:
    if first < row.value.size:
        for position, event in enumerate(
            EventBatch.FromString(row.value.data).events[first:], first
        ):
            event.cursor = cursor_of(state, Place(row.revision, position))
            event.time.FromMicroseconds(int(row.value.time * 1e6))
            yield event
