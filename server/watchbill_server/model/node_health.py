"""Acts on what a runner reports of a ready node: its failed health checks, and that it drains."""

import copy

from watchbill.runner.v1.runner_pb2 import PHASE_ENDED, Report
from watchbill.v1.app_pb2 import HealthCheck
from watchbill_server.model import node_state
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, NodeRecord

_DRAINING = Cause(
    reason=NodeReason.DRAINING, message="It has left the lists, since its job is about to end."
)


def after_report(record: NodeRecord, health: HealthCheck, report: Report, now: float) -> NodeRecord:
    """Returns the node with the reason `draining`, `unhealthy` or none. It stays ready."""
    if record.node.state != node_state.READY:
        return record
    cause = Cause()
    if report.draining:
        cause = _DRAINING
    elif 0 < health.unlist_after <= report.failed_checks:
        cause = Cause(reason=NodeReason.UNHEALTHY, message=_failed(health.unlist_after, report))
    # The first message stands, so that further failures write nothing.
    if cause.reason == record.node.reason:
        return record
    changed = copy.copy(record)
    node_state.set_cause(changed.node, cause)
    if not cause.reason:
        changed.ready_at = now
    return changed


def restart_if_due(
    record: NodeRecord, health: HealthCheck, report: Report, now: float
) -> NodeRecord | None:
    """Returns the next incarnation of an unhealthy node that has failed `restart_after` checks."""
    node = record.node
    if node.reason != NodeReason.UNHEALTHY or report.incarnation != node.incarnation:
        return None
    is_ending = report.draining or report.phase == PHASE_ENDED
    if is_ending or not 0 < health.restart_after <= report.failed_checks:
        return None
    fresh = node_state.restart(record, now, in_place=True)
    fresh.node.message = f"{_failed(report.failed_checks, report)} {fresh.node.message}"
    if fresh.HasField("keeping"):
        fresh.keeping.restarted_unhealthy_at = now
    return fresh


def _failed(count: int, report: Report) -> str:
    checks = f"{count} health checks in a row" if count > 1 else "a health check"
    return f"It failed {checks} ({report.message[:400]})."
