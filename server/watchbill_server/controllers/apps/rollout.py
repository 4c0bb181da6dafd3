"""Plans rolling updates and scaling: which of a group's nodes to stop, and how many to start."""

import math
from collections.abc import Iterator, Sequence

from watchbill_server.model import node_state, queues
from watchbill_server.model.crash_loops import STABLE_AFTER
from watchbill_server.model.template_groups import TemplateGroup, is_ready
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.store.state import State, cluster_of

_SHARE_AT_A_TIME = 4
_MIN_READY = 2.0
"""Seconds that a new node must stay ready before an outdated one gives way to it."""
_QUEUED_TIMEOUT = 30.0

_SCALED = Cause(reason=NodeReason.RELEASED, message="Its template's count was lowered.")
_REPLACED = Cause(
    reason=NodeReason.RELEASED, message="It was replaced, since its template has changed."
)
_GIVEN_UP = Cause(
    reason=NodeReason.RELEASED, message="It was not started, since its template has failed."
)
_QUEUED = (node_state.PENDING, node_state.SUBMITTED)


def to_release(group: TemplateGroup, now: float) -> Iterator[tuple[NodeRecord, Cause]]:
    if group.history.given_up:
        yield from ((one, _GIVEN_UP) for one in group.current if one.node.state in _QUEUED)
    staying = [
        one for one in group.current if not group.history.given_up or one.node.state not in _QUEUED
    ]
    for surplus in (_beyond(staying, group.count), _beyond(group.expiring, group.count)):
        yield from ((one, _SCALED) for one in surplus)
    proven = sum(_is_past_min_ready(group, one, now) for one in group.ready)
    # The outdated nodes may hold the very room that the new ones wait for.
    needed = group.count - proven - any(_is_held_up(group, one, now) for one in group.current)
    serving = [one for one in group.outdated if one.node.state not in _QUEUED]
    queued = [one for one in group.outdated if one.node.state in _QUEUED]
    for record in (*queued, *_beyond(serving, max(0, needed))):
        yield record, _REPLACED if group.count else _SCALED


def in_the_way(
    state: State, groups: Sequence[TemplateGroup], now: float
) -> Iterator[tuple[NodeRecord, Cause]]:
    """Yields one outdated node to stop, if the app's own nodes leave no room for its next."""
    outdated = [one for group in groups for one in group.outdated]
    current = [(group, one) for group in groups for one in group.current] if outdated else []
    waiting = [one.node for _, one in current if one.concern.reason == NodeReason.WAITING_FOR_QUOTA]
    is_steady = all(
        one.node.state == node_state.PENDING or _is_past_min_ready(group, one, now)
        for group, one in current
    )
    if not (waiting and is_steady):
        return
    first = min(waiting, key=lambda node: node.created_at.ToMilliseconds())
    nodes = (one.node for g in groups for one in (*g.current, *g.expiring, *g.outdated))
    placed = [one for one in nodes if one.queue == first.queue and one.state != node_state.PENDING]
    needed = queues.add(queues.amounts_of(one, 1) for one in (first, *placed))
    _, queue = queues.settings_of(state, first.queue)
    if queue and queues.over_total(needed, queue):
        there = [one for one in outdated if one.node.queue == first.queue]
        yield from ((one, _REPLACED) for one in _beyond(there, len(there) - 1)[:1])


def nodes_to_start(group: TemplateGroup, *, may_replace: bool) -> int:
    missing = group.count - len(group.current)
    at_a_time = math.ceil(group.count / _SHARE_AT_A_TIME) if may_replace else 0
    return max(0, min(missing, missing - len(group.outdated) + at_a_time))


def _beyond(records: Sequence[NodeRecord], count: int) -> list[NodeRecord]:
    """Returns the nodes above a count: those least far along first, then the youngest."""
    if len(records) <= count:
        return []

    def worth(record: NodeRecord) -> tuple[bool, int, int]:
        node = record.node
        return is_ready(record), node.state, -node.created_at.ToMilliseconds() - record.index

    return sorted(records, key=worth)[: len(records) - count]


def _is_past_min_ready(group: TemplateGroup, record: NodeRecord, now: float) -> bool:
    """Whether the node has been ready for long enough. That is longer after a failure."""
    span = STABLE_AFTER if group.history.strikes else _MIN_READY
    return is_ready(record) and now - record.ready_at >= span


def _is_held_up(group: TemplateGroup, record: NodeRecord, now: float) -> bool:
    """Whether it waits for room that an outdated node could give."""
    node, theirs = record.node, (one.node.queue for one in group.outdated)
    # With no job, it waits because the scheduler takes none, and room would not help.
    if record.concern.reason == NodeReason.WAITING_FOR_SCHEDULER and node.job_id:
        is_late = now - node.state_since.ToMilliseconds() / 1000 > _QUEUED_TIMEOUT
        return is_late and cluster_of(node.queue) in map(cluster_of, theirs)
    return record.concern.reason == NodeReason.WAITING_FOR_QUOTA and node.queue in theirs
