"""Backs off from a template whose nodes fail, and in the end gives it up."""

import copy

from watchbill._event_kinds import EventKind
from watchbill._shared.backoff import backoff_delay
from watchbill.v1.event_pb2 import Event
from watchbill_server.model import node_events
from watchbill_server.model.template_groups import TemplateGroup, is_ready
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import NodeRecord, TrackRecord

STABLE_AFTER = 60.0
"""Seconds that a node must stay ready to show that its template works."""
_MOST_STRIKES = {
    TrackRecord.BEST_NEVER_READY: 3,
    TrackRecord.BEST_READY: 7,
    TrackRecord.BEST_STEADY: 12,
}
"""The better that a template has done, the likelier it is that the trouble is elsewhere."""
_LONGEST_BACKOFF = 300.0
_NOT_ITS_FAULT = (
    NodeReason.PREEMPTED,
    NodeReason.EVICTED,
    NodeReason.HOST_FAILED,
    NodeReason.RESTORED,
)
_TAIL_IN_MESSAGE = 600


def after_end(track: TrackRecord, record: NodeRecord, now: float) -> TrackRecord:
    node = record.node
    ready_for = (
        node.state_since.ToMilliseconds() / 1000 - record.ready_at if record.was_ready else 0
    )
    # One that reaches its walltime without ever being ready would burn allocation for good.
    served = ready_for >= STABLE_AFTER or (node.reason == NodeReason.WALLTIME and record.was_ready)
    track = _credited(track, record, is_steady=served)
    if served or node.reason in _NOT_ITS_FAULT or record.keeping.round != track.round:
        return track
    track.round += 1
    track.strikes += 1
    track.retry_at = now + backoff_delay(track.strikes - 1, 1, _LONGEST_BACKOFF)
    track.given_up = track.strikes >= _MOST_STRIKES[track.best]
    track.failure.CopyFrom(node)
    return track


def after_living(group: TemplateGroup, now: float) -> TrackRecord:
    """Credits the template with its nodes that are ready now."""
    track = group.track
    for record in group.ready:
        is_steady = now - record.ready_at >= STABLE_AFTER
        if not track.best or (is_steady and (track.strikes or track.best < track.BEST_STEADY)):
            track = _credited(track, record, is_steady=is_steady)
    return track


def allowance(group: TemplateGroup, wanted: int, now: float) -> int:
    """How many nodes may start. After a failure, one goes ahead to see whether it works."""
    track = group.track
    if track.given_up or now < track.retry_at:
        return 0
    if not track.strikes:
        return wanted
    scouts = [record for record in group.current if record.keeping.round == track.round]
    return wanted if any(map(is_ready, scouts)) else min(wanted, 0 if scouts else 1)


def explain(group: TemplateGroup) -> str:
    """Without the end of the log."""
    track, node = group.track, group.track.failure
    if not track.strikes:
        return track.refusal
    cause = f"Its node {node.id} ended ({node.reason}): {node.message[:400]}"
    if track.given_up:
        return (
            f"The {group.title} failed {track.strikes} times in a row, and starts no more nodes. "
            f"{cause} Mend that, then run `watchbill up` again."
        )
    return track.refusal or f"The {group.title} is tried again, with backoff. {cause}"


def explain_with_log(group: TemplateGroup) -> str:
    tail = group.track.failure.log_tail[-_TAIL_IN_MESSAGE:].strip()
    return explain(group) + (f"\nThe end of its log:\n{tail}" if tail else "")


def failure_event(group: TemplateGroup, kind: EventKind) -> Event:
    node = group.track.failure
    exit_code = node.exit_code if node.HasField("exit_code") else None
    return node_events.for_node(
        node, kind, reason=node.reason, message=explain_with_log(group), exit_code=exit_code
    )


def reset(track: TrackRecord) -> TrackRecord:
    return TrackRecord(
        version=track.version, best=track.best, round=track.round, address=track.address
    )


def _credited(track: TrackRecord, record: NodeRecord, *, is_steady: bool) -> TrackRecord:
    recovered = is_steady and record.keeping.round == track.round and not track.given_up
    track = reset(track) if recovered else copy.copy(track)
    if record.was_ready:
        track.best = max(track.best, track.BEST_STEADY if is_steady else track.BEST_READY)
    return track
