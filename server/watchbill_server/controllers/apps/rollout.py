"""Plans rolling updates and scaling: which of a group's nodes to stop, and how many to start."""

from collections.abc import Iterator, Sequence

from watchbill_server.model import crash_loops, node_state, queues
from watchbill_server.model.template_groups import TemplateGroup, is_ready
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord
from watchbill_server.store.state import State, cluster_of

_QUEUED_TIMEOUT = 30.0
"""Seconds that an update's new node waits in the scheduler before an old one makes room."""

_SCALED = Cause(reason=NodeReason.RELEASED, message="Its template has more nodes than its count.")
_REPLACED = Cause(
    reason=NodeReason.RELEASED, message="It was replaced, since its template has changed."
)
_RESTARTED = Cause(reason=NodeReason.RELEASED, message="It was replaced in a restart of its app.")
_LOST_SUPERVISOR = Cause(
    reason=NodeReason.RELEASED, message="It was replaced, since its {supervisor} is gone."
)
_HANDED_OVER = Cause(
    reason=NodeReason.RELEASED, message="It was replaced, since its walltime is near."
)
_GIVEN_UP = Cause(
    reason=NodeReason.RELEASED, message="It was not started, since its template has failed."
)
_QUEUED = (node_state.PENDING, node_state.SUBMITTED)


def to_release(
    group: TemplateGroup, now: float, *, may_replace: bool = True
) -> Iterator[tuple[NodeRecord, Cause]]:
    if stopped := crash_loops.is_stopped(group.history):
        yield from ((one, _GIVEN_UP) for one in group.current if one.node.state in _QUEUED)
    staying = [one for one in group.current if not stopped or one.node.state not in _QUEUED]
    yield from ((one, _SCALED) for one in _beyond(staying, group.count))
    if surplus := _beyond(_last_generation(group) if group.count else group.expiring, group.count):
        yield from ((one, _SCALED) for one in surplus)
    elif group.hands_over:
        yield from ((one, _HANDED_OVER) for one in _succeeded(group))
    for record in _spare_outdated(group, _outdated_needed(group, now, may_replace)):
        yield record, _why_outdated(group, record)


def _spare_outdated(group: TemplateGroup, needed: int) -> Iterator[NodeRecord]:
    """Yields the outdated nodes to stop. One near its end stays until another can serve for it."""
    staying = []
    for one in group.lasting_outdated:
        is_wanted = group.previous and one.keeping.is_successor and group.previous.runs(one)
        if one.node.state in _QUEUED and not is_wanted:
            yield one
        else:
            staying.append(one)
    yield from _beyond(staying, needed)
    expiring = [one for one in group.outdated if one.node.id in group.expiries]
    yield from _beyond(expiring, max(0, needed - sum(map(is_ready, staying))))


def _last_generation(group: TemplateGroup) -> list[NodeRecord]:
    """Returns the expiring nodes, less those whose successors may be among them."""
    newest = max(group.expiring, key=lambda one: one.node.created_at.ToMilliseconds(), default=None)
    return [
        one
        for one in group.expiring
        if newest and not group.expiries[one.node.id].was_due_for(newest.node)
    ]


def _succeeded(group: TemplateGroup) -> list[NodeRecord]:
    """Returns the expiring nodes that the count can do without, or whose port is waited for."""
    waiting_on = {one.node.host for one in group.current if _waits_for_port(one)}
    needed = max(0, group.count - sum(map(is_ready, group.current)))
    best_first = sorted(
        group.expiring,
        key=lambda one: (is_ready(one), group.expiries[one.node.id].ends_at),
        reverse=True,
    )
    return [one for at, one in enumerate(best_first) if at >= needed or one.node.host in waiting_on]


def _waits_for_port(record: NodeRecord) -> bool:
    return record.node.state == node_state.STARTING and record.node.reason == NodeReason.PORT_IN_USE


def _outdated_needed(group: TemplateGroup, now: float, may_replace: bool) -> int:
    """Returns how many outdated nodes must stay, for lack of proven new ones."""
    proven = sum(_is_past_min_ready(group, one, now) for one in group.ready)
    if group.policy.stop_first and may_replace:
        room = group.policy.at_a_time
    else:
        # The outdated nodes may hold the very room that the new ones wait for.
        room = any(_is_held_up(group, one, now) for one in group.current)
    return max(0, group.count - proven - room)


def _why_outdated(group: TemplateGroup, record: NodeRecord) -> Cause:
    if not group.count:
        return _SCALED
    if record.keeping.version != group.version:
        return _REPLACED
    return _LOST_SUPERVISOR if group.runs(record) else _RESTARTED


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


def nodes_to_start(
    group: TemplateGroup, *, may_replace: bool, is_reverting: bool = False, stopping: int = 0
) -> int:
    """Returns how many new nodes to start. `stopping` counts those that have yet to end."""
    missing, policy = group.count - len(group.current), group.policy
    lost = group.previous.history.missing if group.previous else 0
    outdated = len(group.lasting_outdated) + lost
    if policy.stop_first:
        ahead = -stopping
    else:
        # A failed version's nodes cannot be relied on to serve until their turn comes.
        ahead = (group.count if is_reverting else policy.at_a_time) * may_replace
    return max(0, min(missing, missing - outdated + ahead))


def outdated_to_replace(
    group: TemplateGroup, previous: TemplateGroup, now: float, *, may_replace: bool
) -> int:
    """Returns how many outdated nodes that have ended by themselves, or soon will, are needed."""
    lasting = len(group.lasting_outdated)
    lost = previous.history.missing + len(group.outdated) - lasting
    needed = min(_outdated_needed(group, now, may_replace), previous.count)
    return max(0, min(lost, needed - lasting))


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
    span = max(group.policy.min_healthy, crash_loops.STABLE_AFTER if group.history.strikes else 0)
    ready_for = now - max(record.ready_at, group.watched_since)
    return is_ready(record) and (ready_for >= span or group.has_served_its_time(record))


def _is_held_up(group: TemplateGroup, record: NodeRecord, now: float) -> bool:
    """Whether it waits for room that an outdated node could give."""
    node, theirs = record.node, (one.node.queue for one in group.outdated)
    # With no job, it waits because the scheduler takes none, and room would not help.
    if record.concern.reason == NodeReason.WAITING_FOR_SCHEDULER and node.job_id:
        is_late = now - node.state_since.ToMilliseconds() / 1000 > _QUEUED_TIMEOUT
        return is_late and cluster_of(node.queue) in map(cluster_of, theirs)
    return record.concern.reason == NodeReason.WAITING_FOR_QUOTA and node.queue in theirs
