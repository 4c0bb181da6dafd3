"""Decides what follows from the reports that runners left while the service was out of reach."""

from collections.abc import Sequence

from watchbill.runner.v1.runner_pb2 import PHASE_ENDED, FinalReport
from watchbill_server.controllers.cluster import job_outcomes
from watchbill_server.model import node_reports, node_sets, node_state
from watchbill_server.model.jobs import nodes_in
from watchbill_server.model.nodes import request_of, write_node
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn


def apply(state: State, tag: str, reports: Sequence[FinalReport], now: float) -> list[Txn]:
    """Returns the next changes to the job's nodes. With none left, the job may be closed.

    Ranks that ended by themselves go first, in the order in which they did. The rest of their set
    is then stopped for that cause, as if the service had been there.
    """
    if not reports:
        return []
    nodes = nodes_in(state, tag)
    by_runner = {record.runner_id: record for record in nodes if record.runner_id}
    reported = [
        (by_runner[final.hello.runner_id], final.hello.report)
        for final in sorted(reports, key=lambda final: final.reported_at)
        if final.hello.runner_id in by_runner
    ]
    # A millisecond apart, since the rank with the earliest failure is blamed.
    own_ends = (
        node_reports.apply_report(state, record, report, "", now + (place - len(reported)) / 1000)
        for place, (record, report) in enumerate(reported)
        if report.phase == PHASE_ENDED and report.reason != "terminated"
    )
    others = (
        node_reports.apply_report(state, record, report, "", now)
        if report.phase == PHASE_ENDED
        else node_reports.save_log_tail(state, record, report)
        for record, report in reported
    )
    for step in (own_ends, _free_set(state, tag, nodes, now), others):
        if changes := [change for change in step if change.writes]:
            return changes
    return []


def unanswered(
    state: State, tag: str, reports: Sequence[FinalReport], *, was_up: bool
) -> job_outcomes.JobOutcome | None:
    """Returns the outcome of a job that is gone, if it gave up before any command could start."""
    job = state.jobs[tag]
    gave_up = [final for final in reports if final.unanswered and final.hello.job_id == job.job_id]
    if not gave_up:
        return None
    # Rank 0 starts only once every rank has claimed, and the others only after it. A claim may
    # have been stored without its runner hearing of it.
    runners = {final.hello.runner_id for final in gave_up}
    if not any(
        not record.runner_id or (record.node.rank == 0 and record.runner_id in runners)
        for record in nodes_in(state, tag)
    ):
        return None
    return job_outcomes.unanswered(gave_up[0].hello.host, gave_up[0].unanswered, was_up=was_up)


def _free_set(state: State, tag: str, nodes: Sequence[NodeRecord], now: float) -> list[Txn]:
    if not (nodes and nodes[0].node.node_set):
        return []
    ranks = [rank for rank in map(state.nodes.get, state.jobs[tag].node_ids) if rank]
    cause = node_sets.failure(request_of(state, nodes[0]), ranks)
    return [write_node(state, node_state.stop(one, cause, now)) for one in nodes] if cause else []
