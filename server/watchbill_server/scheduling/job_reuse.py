"""Gives a pool's job to the next node of its request, in the write that ends the last.

A short node then costs one write and no new runner. The job keeps its room and its share of the
totals, so any replica may do this without the leader. Each node still has one claim.
"""

import copy
from collections.abc import Container

from watchbill_server.model import node_state, pools, queues
from watchbill_server.model.nodes import request_of, write_node
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.scheduling import node_limits, pool_admission
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.state import State
from watchbill_server.store.stream_owners import host_subject
from watchbill_server.store.tables import Txn


def next_node(
    state: State, last: NodeRecord, taken: Container[str], now: float
) -> NodeRecord | None:
    """Returns the node that is first in the pool's line, if it waits for just what `last` has.

    `taken` has the ids that other writes of this replica are about to claim.
    """
    job, request = state.jobs[last.job], request_of(state, last)
    if not job.HasField("pool") or job.HasField("slot") or last.node.node_set:
        return None
    first, nodes = next(state.pending_nodes.by_request(job.cluster), (None, ()))
    host = host_id(job.cluster, job.pool.placements[0].host)
    is_ending = job.cancelling or job.pool.terminating
    if first is not request or is_ending or _has_joined_since(state, host, last.job):
        return None
    demand, used = pool_admission.demand_of(state, request), state.usage[job.queue]
    if pools.condition(state, host) or not pool_admission.room_of(state, host, now).suits(demand):
        return None
    _, queue = queues.settings_of(state, job.queue)
    if not queue or queues.over_total(used, queue) or node_limits.infeasible_reason(state, request):
        return None
    # The leader places a node that has room, and must not lose that write to ours again and again.
    is_full = queues.over_total(queues.add([used, job.amounts]), queue)
    if not is_full and pool_admission.Pool(state, job.cluster, now).has_room(demand):
        return None
    return next((record for record in nodes if record.node.id not in taken), None)


def _has_joined_since(state: State, host: str, tag: str) -> bool:
    """Whether the agent's stream is newer than the job. The host may then have another offer,
    environment or release than the job's runner began with, or the store may have been restored."""
    streams = state.holders_by_subject[host_subject(host)].values()
    return any(row.created > state.jobs.rows[tag].created for row in streams)


def bind(state: State, last: NodeRecord, pending: NodeRecord, now: float) -> Txn:
    """Has the runner of `last` claim the pending node."""
    job = copy.copy(state.jobs[last.job])
    job.node_ids[:] = [pending.node.id]
    submitted = node_state.submit(pending, last.job, now)
    claimed = node_state.claim(submitted, last.runner_id, last.node.host, job.job_id, now)
    claimed.node.warnings[:] = last.node.warnings
    return write_node(state, claimed, since=[pending, submitted]).put(state.jobs, last.job, job)
