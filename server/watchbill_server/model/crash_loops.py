"""Counts a template's consecutive failed starts, backs off, and in the end reports it as failed."""

import copy

from watchbill._event_kinds import EventKind
from watchbill._shared.backoff import backoff_delay
from watchbill._shared.values import format_duration
from watchbill.v1.event_pb2 import Event
from watchbill.v1.node_pb2 import Node
from watchbill_server.model import node_events
from watchbill_server.model.template_groups import TemplateGroup, is_ready, templates_of
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import AppProgress, AppRecord, NodeRecord, TrackRecord

STABLE_AFTER = 60.0
"""Seconds that a node must stay ready to show that its template works."""
MOST_FAILED_STARTS = 3
_MOST_FAILURES = {
    TrackRecord.BEST_NEVER_READY: MOST_FAILED_STARTS,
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


def after_end(
    history: TrackRecord, record: NodeRecord, now: float, min_healthy: float = 0
) -> TrackRecord:
    """Returns the history after a node has ended. Nodes started together count as one failure."""
    node = record.node
    ready_for = (
        node.state_since.ToMilliseconds() / 1000 - record.ready_at if record.was_ready else 0
    )
    # One that reaches its walltime without ever being ready would burn allocation for good.
    served = ready_for >= max(STABLE_AFTER, min_healthy) or (
        node.reason == NodeReason.WALLTIME and record.was_ready
    )
    history = _credited(history, record, is_steady=served)
    if served or node.reason in _NOT_ITS_FAULT:
        return history
    if record.was_ready:
        history.crashed = True
        history.failure.CopyFrom(node)
    if record.keeping.round != history.round:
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
        is_steady = now - record.ready_at >= STABLE_AFTER or group.has_served_its_time(record)
        if not history.best or (
            is_steady and (history.strikes or history.crashed or history.best < history.BEST_STEADY)
        ):
            history = _credited(history, record, is_steady=is_steady)
    return history


def is_stopped(history: TrackRecord) -> bool:
    """Whether no more nodes are tried. A template that has been healthy may be in an outage."""
    return history.given_up and history.best != TrackRecord.BEST_STEADY


def allowance(group: TemplateGroup, wanted: int, now: float) -> int:
    """Returns how many nodes may start. After a failure, one canary must become ready first."""
    history = group.history
    if is_stopped(history) or now < history.retry_at:
        return 0
    if not history.strikes:
        return wanted
    canaries = [record for record in group.current if record.keeping.round == history.round]
    return wanted if any(map(is_ready, canaries)) else min(wanted, 0 if canaries else 1)


def explain(group: TemplateGroup) -> str:
    """Returns why the template lacks nodes, without the end of the failed node's log."""
    history = group.history
    if not history.strikes:
        return history.refusal
    if history.given_up:
        return f"{failures_in_a_row(group)} {outlook(group)}"
    return history.refusal or f"The {group.title} is tried again, with backoff. {_last_end(group)}"


def failures_in_a_row(group: TemplateGroup) -> str:
    strikes = group.history.strikes
    times = f"{strikes} times in a row" if strikes > 1 else "soon after it was ready"
    return f"The {group.title} failed {times}. {_last_end(group)}"


def outlook(group: TemplateGroup) -> str:
    """Says what becomes of a template that is reported as failed."""
    if is_stopped(group.history):
        return "It starts no more nodes. Mend that, then run `watchbill up` again."
    return f"It has worked before, so it is tried again every {format_duration(_LONGEST_BACKOFF)}."


def _last_end(group: TemplateGroup) -> str:
    node = group.history.failure
    return f"Its node {node.id} ended ({node.reason}): {node.message[:400]}"


def with_log(message: str, node: Node) -> str:
    tail = node.log_tail[-_TAIL_IN_MESSAGE:].strip()
    return message + (f"\nThe end of its log:\n{tail}" if tail else "")


def explain_with_log(group: TemplateGroup) -> str:
    return with_log(explain(group), group.history.failure)


def failure_event(node: Node, kind: EventKind, message: str) -> Event:
    exit_code = node.exit_code if node.HasField("exit_code") else None
    return node_events.for_node(
        node, kind, reason=node.reason, message=message, exit_code=exit_code
    )


def reset_all(progress: AppProgress, app: AppRecord) -> None:
    """Gives each of the app's templates another try, and forgets any others."""
    kept = copy.copy(progress).templates
    progress.ClearField("templates")
    for key in kept.keys() & templates_of(app).keys():
        progress.templates[key].CopyFrom(reset(kept[key]))


def reset(history: TrackRecord) -> TrackRecord:
    return TrackRecord(
        version=history.version,
        best=history.best,
        round=history.round,
        address=history.address,
        missing=history.missing,
    )


def _credited(history: TrackRecord, record: NodeRecord, *, is_steady: bool) -> TrackRecord:
    recovered = is_steady and record.keeping.round == history.round and not is_stopped(history)
    history = reset(history) if recovered else copy.copy(history)
    if record.was_ready:
        history.best = max(history.best, history.BEST_STEADY if is_steady else history.BEST_READY)
    return history
