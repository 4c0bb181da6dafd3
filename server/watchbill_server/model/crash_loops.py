"""Counts a template's consecutive failed starts, backs off, and in the end stops retrying."""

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
_MOST_FAILURES = {
    TrackRecord.BEST_NEVER_READY: 3,
    TrackRecord.BEST_READY: 7,
    TrackRecord.BEST_STEADY: 12,
}
"""A template that has worked before gets more tries, since the cause is likely elsewhere."""
_LONGEST_BACKOFF = 300.0
_NOT_ITS_FAULT = (
    NodeReason.PREEMPTED,
    NodeReason.EVICTED,
    NodeReason.HOST_FAILED,
    NodeReason.RESTORED,
)
_TAIL_IN_MESSAGE = 600


def after_end(history: TrackRecord, record: NodeRecord, now: float) -> TrackRecord:
    """Returns the history after a node has ended. Nodes started together count as one failure."""
    node = record.node
    ready_for = (
        node.state_since.ToMilliseconds() / 1000 - record.ready_at if record.was_ready else 0
    )
    # One that reaches its walltime without ever being ready would burn allocation for good.
    served = ready_for >= STABLE_AFTER or (node.reason == NodeReason.WALLTIME and record.was_ready)
    history = _credited(history, record, is_steady=served)
    if served or node.reason in _NOT_ITS_FAULT or record.keeping.round != history.round:
        return history
    history.round += 1
    history.strikes += 1
    history.retry_at = now + backoff_delay(history.strikes - 1, 1, _LONGEST_BACKOFF)
    history.given_up = history.strikes >= _MOST_FAILURES[history.best]
    history.failure.CopyFrom(node)
    return history


def after_living(group: TemplateGroup, now: float) -> TrackRecord:
    """Returns the history after crediting the template with its nodes that are ready now."""
    history = group.history
    for record in group.ready:
        is_steady = now - record.ready_at >= STABLE_AFTER
        if not history.best or (
            is_steady and (history.strikes or history.best < history.BEST_STEADY)
        ):
            history = _credited(history, record, is_steady=is_steady)
    return history


def allowance(group: TemplateGroup, wanted: int, now: float) -> int:
    """Returns how many nodes may start. After a failure, one canary must become ready first."""
    history = group.history
    if history.given_up or now < history.retry_at:
        return 0
    if not history.strikes:
        return wanted
    canaries = [record for record in group.current if record.keeping.round == history.round]
    return wanted if any(map(is_ready, canaries)) else min(wanted, 0 if canaries else 1)


def explain(group: TemplateGroup) -> str:
    """Returns why the template lacks nodes, without the end of the failed node's log."""
    history, node = group.history, group.history.failure
    if not history.strikes:
        return history.refusal
    cause = f"Its node {node.id} ended ({node.reason}): {node.message[:400]}"
    if history.given_up:
        return (
            f"The {group.title} failed {history.strikes} times in a row, and starts no more nodes. "
            f"{cause} Mend that, then run `watchbill up` again."
        )
    return history.refusal or f"The {group.title} is tried again, with backoff. {cause}"


def explain_with_log(group: TemplateGroup) -> str:
    tail = group.history.failure.log_tail[-_TAIL_IN_MESSAGE:].strip()
    return explain(group) + (f"\nThe end of its log:\n{tail}" if tail else "")


def failure_event(group: TemplateGroup, kind: EventKind) -> Event:
    node = group.history.failure
    exit_code = node.exit_code if node.HasField("exit_code") else None
    return node_events.for_node(
        node, kind, reason=node.reason, message=explain_with_log(group), exit_code=exit_code
    )


def reset(history: TrackRecord) -> TrackRecord:
    return TrackRecord(
        version=history.version, best=history.best, round=history.round, address=history.address
    )


def _credited(history: TrackRecord, record: NodeRecord, *, is_steady: bool) -> TrackRecord:
    recovered = is_steady and record.keeping.round == history.round and not history.given_up
    history = reset(history) if recovered else copy.copy(history)
    if record.was_ready:
        history.best = max(history.best, history.BEST_STEADY if is_steady else history.BEST_READY)
    return history
