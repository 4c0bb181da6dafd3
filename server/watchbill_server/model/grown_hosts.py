"""The rules of the hosts that a pool gets from a queue, and of the requests that are packed.

Such a host is an ordinary node whose command is an agent, and has that node's id as its name. So
its job is recorded, counted, submitted and cancelled as any other is.
"""

import contextlib
import copy
import hashlib
import math

from watchbill._convert.template_fields import FIELDS
from watchbill.v1.app_pb2 import Template
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import deadlines, node_state, queues, requests
from watchbill_server.model.nodes import template_of, write_node
from watchbill_server.reasons import NodeReason
from watchbill_server.records.records_pb2 import (
    Cause,
    HostRecord,
    JobEnd,
    NodeRecord,
    RequestRecord,
)
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.state import State, cluster_of, has_ended
from watchbill_server.store.tables import Txn

_SITE_FIELDS = {name for name, field in FIELDS.items() if field.slot_must_match} - {"gpus"}
_LONGEST_NEW = 60.0
_REASONS: dict[str, str] = {
    **dict.fromkeys((NodeReason.RELEASED, NodeReason.CANCELLED), NodeReason.CANCELLED),
    **{one: one for one in (NodeReason.WALLTIME, NodeReason.PREEMPTED, NodeReason.EVICTED)},
    NodeReason.OUT_OF_MEMORY: NodeReason.OUT_OF_MEMORY,
}
"""For a host's nodes, by its own reason. Any other end is a failure of the host."""


def node_of(state: State, host: HostRecord) -> NodeRecord | None:
    return state.nodes.get(host.name) if host.grown else None


def is_ending(state: State, host: HostRecord) -> bool:
    record = node_of(state, host)
    return node_state.is_leaving(record) if record else host.grown


def end_of(state: State, host: HostRecord) -> JobEnd | None:
    """Returns how a host's ranks have ended, once its own node has, with all its processes."""
    record = node_of(state, host)
    if not host.grown or (record and not has_ended(record.node)):
        return None
    reason = record.node.reason if record else NodeReason.JOB_ENDED
    return JobEnd(
        reason=_REASONS.get(reason, NodeReason.HOST_FAILED),
        message=f"the job of its host {host.name} has ended ({reason})",
    )


def ends_at(state: State, host: HostRecord | None) -> float:
    """Returns when the host's time is up, or infinity."""
    record = host and node_of(state, host)
    return (record and deadlines.deadline_of(state, record)) or math.inf


def walltime_and_rest(state: State, host: HostRecord, now: float) -> tuple[float, float]:
    """Returns a host's whole walltime, and what is left of it.

    One that has just joined counts as having all that it asked for, as a job of the node's own
    would. Otherwise no host could take a node that asks for the longest walltime of its queue.
    """
    record, end = node_of(state, host), ends_at(state, host)
    if not record or end == math.inf:
        return math.inf, math.inf
    whole = template_of(state, record).walltime.ToMilliseconds() / 1000 or end - record.started_at
    is_new = now - record.pool_host.joined_at < min(_LONGEST_NEW, whole / 20)
    return whole, whole if is_new else end - now


def give_back(state: State, record: NodeRecord, why: str, now: float) -> Txn:
    """Releases a host's own node."""
    cause = Cause(reason=NodeReason.RELEASED, message=why)
    change = write_node(state, node_state.stop(record, cause, now))
    if host := copy.copy(state.hosts.get(key := host_id(record.pool_host.pool, record.node.id))):
        # This conflicts with any write that places a job there.
        host.draining = True
        change.put(state.hosts, key, host)
    return change


def pools_with_hosts(state: State) -> list[str]:
    return [pool for pool, kind in state.host_nodes.groups if kind == "live"]


def empty_hosts(state: State, pool: str) -> list[NodeRecord]:
    """Returns the own nodes of the pool's hosts that have no live node, queued ones included."""
    jobs = (state.jobs.get(row.value.job) for row in state.live_nodes_by_cluster[pool].values())
    busy = {rank.host for job in jobs if job for rank in job.pool.placements}
    return [row.value for row in state.host_nodes[pool, "live"].values() if row.id not in busy]


def site_of(request: RequestRecord) -> Template:
    """Returns what a packed request asks of its hosts' jobs. Empty for any other."""
    if not request.host_queue:
        return Template()
    site = {one.name: v for one, v in request.template.ListFields() if one.name in _SITE_FIELDS}
    return Template(queue=request.host_queue, **site)


def kind_of(state: State, request: RequestRecord) -> str:
    """Names a request's site settings. Empty where they are the pool's own."""
    if not request.host_queue:
        return ""
    site = site_of(request)
    if site == Template(queue=_grow_queue(state, cluster_of(request.template.queue))):
        return ""
    return hashlib.sha256(requests.canonical(site)).hexdigest()[:16]


def packing_queue(state: State, queue: str) -> str:
    """Returns the queue of the pool that packs nodes into jobs of that queue."""
    pools = [one for one in queues.usable_clusters(state) if state.clusters[one].HasField("grow")]
    own = [one for one in pools if _grow_queue(state, one) == queue]
    for pool in own or [one for one in pools if queues.only_packs(state, one)]:
        names = state.clusters[pool].queues
        return f"{pool}/{'default' if 'default' in names else min(names)}"
    raise ServiceError(
        Reason.UNKNOWN_QUEUE,
        f"pack: no pool gets hosts from {queue}. Leave it out, or add a cluster with "
        'driver = "pool" and grow = {} to the service\'s config.',
    )


def unpacked(state: State, request: RequestRecord) -> RequestRecord:
    """Returns a packed request as one of its hosts' queue, whose limits it must keep to."""
    if not request.host_queue:
        return request
    plain = copy.copy(request)
    plain.template.queue = plain.prototype.queue = request.host_queue
    plain.host_queue = ""
    if settings := queues.settings_of(state, request.host_queue)[1]:
        requests.set_template(plain, queues.with_queue_defaults(plain.template, settings))
    return plain


def _grow_queue(state: State, pool: str) -> str:
    if name := state.clusters[pool].grow.template.queue:
        with contextlib.suppress(ServiceError):
            return queues.choose_queue(state, name, "")
    return name
