"""Applies a runner's report to its node, whether it came by a stream or by the shared folder."""

import copy

from watchbill._shared.addresses import parse_address
from watchbill._shared.placeholders import uses_port
from watchbill.runner.v1 import runner_pb2 as pb
from watchbill.v1.app_pb2 import Template
from watchbill.v1.member_pb2 import ROLE_SUPERVISOR
from watchbill_server import limits
from watchbill_server.model import node_health, node_state
from watchbill_server.model.nodes import template_of, write_node
from watchbill_server.model.supervisors import supervisor_for
from watchbill_server.model.template_groups import needs_supervisor
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import ArchivedLog, Cause, NodeRecord
from watchbill_server.store.state import ARCHIVE_PREFIX, State
from watchbill_server.store.tables import Put, Txn

_LONGEST_MESSAGE = 1000


def apply_report(
    state: State, record: NodeRecord, report: pb.Report, self_at: str, now: float
) -> Txn:
    """Updates the node. `self_at` is where its program has registered as ready, if it has."""
    if report.incarnation < record.node.incarnation:
        return Txn()
    template = template_of(state, record)
    reported = copy.copy(record)
    node = reported.node
    # A runner is ahead of its record only after a restore.
    node.incarnation, node.pid = report.incarnation, report.pid
    if report.pid and not record.node.pid:
        reported.began_at = now
    is_new_process = report.pid and report.pid != record.node.pid
    if is_new_process and record.HasField("keeping") and needs_supervisor(template):
        reported.keeping.supervisor = supervisor_for(state, node)
    if node.role == ROLE_SUPERVISOR:
        reported.steps = max(record.steps, report.steps)
    if report.address:
        reported.given_address = str(parse_address(report.address))
        if has_address(template):
            node.address = report.address
    if node.state == node_state.STARTING:
        if template.ready == "self" and self_at:
            node.address = self_at
            reported = node_state.transition(reported, node_state.READY, Cause(), now)
        elif report.was_ready or report.phase == pb.PHASE_READY:
            reported = node_state.transition(reported, node_state.READY, Cause(), now)
        else:
            message = _sentence(report.message or "waiting for its readiness check to pass")
            node_state.set_cause(node, Cause(reason=NodeReason.WAITING_FOR_READY, message=message))
    if report.phase != pb.PHASE_ENDED:
        return write_node(state, node_health.after_report(reported, template.health, report, now))
    if report.HasField("usage"):
        reported.node.cpu_seconds = report.usage.cpu_seconds
        reported.node.peak_memory_bytes = report.usage.peak_memory_bytes
    return _with_log(state, _ended(reported, report, now), report)


def save_log_tail(state: State, record: NodeRecord, report: pb.Report) -> Txn:
    """Stores the output seen so far, in case a runner that has gone quiet never comes back."""
    if report.incarnation != record.node.incarnation or report.log_end <= record.log_end:
        return Txn()
    return _with_log(state, copy.copy(record), report)


def has_address(template: Template) -> bool:
    if template.ready == "self":
        return False
    is_told = uses_port(template.command, template.env)
    return template.ready != "started" or is_told or template.HasField("port")


def _ended(record: NodeRecord, report: pb.Report, now: float) -> NodeRecord:
    exit_code = report.exit_code if report.HasField("exit_code") else None
    message = _sentence(report.message)
    if record.node.state == node_state.STOPPING:
        cause = node_state.cause_of(record.node)
    elif report.reason == "terminated":
        cause = Cause(reason=NodeReason.JOB_ENDED, message=f"{node_state.TERMINATED}. {message}")
    elif report.reason == NodeReason.EXITED and not record.was_ready:
        message = (
            f"Its command exited with status {exit_code} before it was ready. "
            "See its log, and check that the readiness check suits the command."
        )
        cause = Cause(reason=NodeReason.EXITED_BEFORE_READY, message=message)
    else:
        cause = Cause(reason=report.reason, message=message)
    may_restart = record.restarts_left and not node_state.is_success(cause, exit_code)
    if cause.reason != NodeReason.JOB_ENDED and not may_restart:
        return node_state.end(record, cause, now, exit_code)
    # Only the scheduler knows whether this is a walltime, a preemption or someone's cancel.
    stopping = copy.copy(node_state.stop(record, cause, now))
    if may_restart:
        stopping.failed_at = record.failed_at or now
    if exit_code is not None:
        stopping.node.exit_code = exit_code
    return stopping


def _sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:_LONGEST_MESSAGE]}."


def _with_log(state: State, record: NodeRecord, report: pb.Report) -> Txn:
    if report.log:
        record.node.log_tail = report.log[-limits.LOG_TAIL_BYTES :].decode(errors="replace")
        record.log_end = report.log_end
    change = write_node(state, record)
    if change.writes and report.log:
        archive = ArchivedLog(data=report.log[-limits.ARCHIVED_LOG_BYTES :], end=report.log_end)
        change.writes[ARCHIVE_PREFIX + record.node.id] = Put(archive.SerializeToString())
    return change
