"""Decides what a scheduler otherwise would, for a pool's jobs and hosts."""

import copy
from collections.abc import Iterator

from watchbill_server.controllers.cluster import silent_runners
from watchbill_server.drivers import NEVER_STARTED, Handle, JobState, Observation
from watchbill_server.model import grown_hosts, node_state, pools, tags
from watchbill_server.model.jobs import is_staying
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import Cause, JobEnd, JobRecord, NodeRecord
from watchbill_server.scheduling import warm_slots
from watchbill_server.store.control_loop import Pass
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.state import State, is_slot
from watchbill_server.store.tables import Txn

_SILENT_AFTER = 5.0
"""Seconds after which a host with no stream is no longer taken to be between two replicas."""


def observe(state: State, tag: str, job: JobRecord) -> Observation:
    handle, end = Handle(tag, job.job_id), job.pool.end
    if not all(rank.gone for rank in job.pool.placements):
        return Observation(
            handle, JobState.RUNNING, ends_at=pools.ends_at(state, job.cluster, job) or None
        )
    return Observation(
        handle,
        JobState.ENDED,
        scheduler_reason=end.message,
        reason=end.reason,
        exit_code=end.exit_code if end.HasField("exit_code") else None,
        output=end.output,
    )


def terminate(state: State, tag: str) -> Txn:
    """Has the agents stop the job's runners."""
    if (job := copy.copy(state.jobs[tag])).pool.terminating:
        return Txn()
    job.pool.terminating = True
    return Txn().put(state.jobs, tag, job)


def follow_hosts(state: State, tag: str, current: Pass, give_up_after: float) -> Txn:
    """Cancels a job whose host is being removed, and ends the ranks that no agent will report."""
    job = state.jobs[tag]
    live = [
        (one.rank, host_id(job.cluster, one.host)) for one in job.pool.placements if not one.gone
    ]
    conditions = {pools.condition(state, host) for _, host in live} - {""}
    if not conditions:
        return Txn()
    if is_slot(job) and is_staying(job) and conditions != {"silent"}:
        return warm_slots.retire(state, tag)
    if "removing" in conditions and not job.cancelling:
        job = copy.copy(job)
        job.cancelling = True
        return Txn().put(state.jobs, tag, job)
    ends = {}
    for rank, host in live:
        if end := _with_its_host(state, tag, host):
            ends[rank] = end
        elif not pools.is_connected(state, host):
            silent_for = current.elapsed(tag, "silent host", host)
            if end := _why_gone(state, tag, rank, host, silent_for, give_up_after):
                ends[rank] = end
    return pools.mark_gone(state, tag, ends) if ends else Txn()


def _with_its_host(state: State, tag: str, host: str) -> JobEnd | None:
    """Returns how a rank has ended, if the job that its host was has."""
    end = (record := state.hosts.get(host)) and grown_hosts.end_of(state, record)
    if end and not state.jobs[tag].claimed and tags.is_of_this_epoch(state.installation, tag):
        end.reason = NEVER_STARTED
    return end


def _why_gone(
    state: State, tag: str, rank: int, host: str, silent_for: float, give_up_after: float
) -> JobEnd | None:
    """Returns how a rank on a silent host has ended, once nothing of it can count as running."""
    job, name = state.jobs[tag], host.partition("/")[2]
    if silent_for < _SILENT_AFTER:
        return None
    if pools.condition(state, host) == "removing":
        return JobEnd(reason=NodeReason.HOST_FAILED, message=f"{name} was removed")
    # No command starts without a claim, and a rank that is gone can claim nothing.
    is_new = tags.is_of_this_epoch(state.installation, tag)
    if is_new and not job.claimed:
        return JobEnd(reason=NEVER_STARTED, message=f"{name} is silent")
    is_idle = is_slot(job) or (is_new and not pools.is_claimed(state, tag, rank))
    if (is_idle and job.pool.terminating) or silent_for > give_up_after:
        return JobEnd(reason=NodeReason.HOST_FAILED, message=f"{name} is silent")
    return None


def why_stuck(state: State, job: JobRecord, record: NodeRecord) -> Cause | None:
    """Returns the condition of a node that is to stop, if its host is silent."""
    if not job.HasField("pool") or record.node.state != node_state.STOPPING:
        return None
    rank = job.pool.placements[record.node.rank]
    host = host_id(job.cluster, rank.host)
    if rank.gone or pools.is_connected(state, host) or pools.condition(state, host) == "ending":
        return None
    message = (
        f"It cannot be stopped, since its host {rank.host} is silent. It ends when the host "
        f"returns, at give_up_after, or with `watchbill hosts {job.cluster} --remove {rank.host}`."
    )
    return Cause(reason=NodeReason.CANCEL_FAILED, message=message)


def is_outage(state: State, cluster: str) -> bool:
    """Counts hosts, since one that is silent may have most of the pool's runners."""
    busy = [host for host in state.hosts_by_cluster[cluster] if state.placements[host].tags]
    silent = sum(not pools.is_connected(state, host) for host in busy)
    return silent_runners.is_outage(silent, len(busy))


def delete_removed(state: State, cluster: str) -> Iterator[Txn]:
    for host, row in state.hosts_by_cluster[cluster].items():
        is_over = row.value.removing or grown_hosts.end_of(state, row.value)
        if is_over and not state.placements[host].tags:
            yield Txn().delete(state.hosts, host)
