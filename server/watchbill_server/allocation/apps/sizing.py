"""Which of a group's nodes should go, and how many more it needs."""

import math
from collections.abc import Iterator, Sequence

from watchbill_server.allocation import lifecycle
from watchbill_server.allocation.apps.groups import Group, is_ready
from watchbill_server.records.records_pb2 import Cause, NodeRecord

_SHARE_AT_A_TIME = 4
_PROVING = 2.0
"""Seconds that a new node must stay ready before an outdated one gives way to it."""
_QUEUE_PATIENCE = 30.0

_SCALED = Cause(reason="released", message="Its template's count was lowered.")
_REPLACED = Cause(reason="released", message="It was replaced, since its template has changed.")
_GIVEN_UP = Cause(reason="released", message="It was not started, since its template has failed.")
_QUEUED = (lifecycle.PENDING, lifecycle.SUBMITTED)


def to_release(group: Group, now: float) -> Iterator[tuple[NodeRecord, Cause]]:
    if group.track.given_up:
        yield from ((one, _GIVEN_UP) for one in group.current if one.node.state in _QUEUED)
    staying = [
        one for one in group.current if not group.track.given_up or one.node.state not in _QUEUED
    ]
    for surplus in (_beyond(staying, group.count), _beyond(group.expiring, group.count)):
        yield from ((one, _SCALED) for one in surplus)
    proven = sum(now - one.ready_at >= _PROVING for one in group.ready)
    # The outdated nodes may hold the very room that the new ones wait for.
    needed = group.count - proven - any(_is_stuck(one, now) for one in group.current)
    serving = [one for one in group.outdated if one.node.state not in _QUEUED]
    queued = [one for one in group.outdated if one.node.state in _QUEUED]
    for record in (*queued, *_beyond(serving, max(0, needed))):
        yield record, _REPLACED if group.count else _SCALED


def shortfall(group: Group, *, may_replace: bool) -> int:
    missing = group.count - len(group.current)
    at_a_time = math.ceil(group.count / _SHARE_AT_A_TIME) if may_replace else 0
    return max(0, min(missing, missing - len(group.outdated) + at_a_time))


def _beyond(records: Sequence[NodeRecord], count: int) -> list[NodeRecord]:
    """Those that have come least far go first, and among equals the youngest."""
    if len(records) <= count:
        return []

    def worth(record: NodeRecord) -> tuple[bool, int, int]:
        node = record.node
        return is_ready(record), node.state, -node.created_at.ToMilliseconds() - record.index

    return sorted(records, key=worth)[: len(records) - count]


def _is_stuck(record: NodeRecord, now: float) -> bool:
    node = record.node
    if node.state == lifecycle.SUBMITTED:
        return now - node.state_since.ToMilliseconds() / 1000 > _QUEUE_PATIENCE
    return record.concern.reason == "waiting_for_quota"
