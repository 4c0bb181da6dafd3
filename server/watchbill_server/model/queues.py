"""Finds the queue that a request means, and counts amounts against its totals."""

import copy
from collections.abc import Iterable

from watchbill._shared.values import format_memory, suggest
from watchbill.v1.app_pb2 import Template
from watchbill.v1.node_pb2 import Node
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.model import leadership
from watchbill_server.records.records_pb2 import Amounts, ClusterRecord, QueueRecord
from watchbill_server.store.state import State, cluster_of

ROUNDING = 1e-6


def usable_clusters(state: State) -> list[str]:
    """Returns the clusters in a live replica's config, or whose replica may be restarting."""
    if not state.replicas.rows:
        # Even this replica's record has gone with its lease, so nothing is known to be missing.
        raise StoreError(
            Reason.STORE_UNAVAILABLE, "This replica is rejoining etcd. Try again, on any replica."
        )
    return [
        name
        for name in sorted(state.clusters.rows)
        if leadership.configured(state, name)
        or (state.live_nodes_by_cluster[name] and not leadership.is_leaderless(state, name))
    ]


def only_packs(state: State, cluster: str) -> bool:
    """Whether it is a pool that gets hosts from whichever queue a packed request names."""
    record = state.clusters[cluster]
    return record.HasField("grow") and not record.grow.template.queue


def listed_clusters(state: State) -> list[str]:
    """Returns the usable clusters, less one that only packs and is not in use."""
    return [
        name
        for name in usable_clusters(state)
        if not only_packs(state, name)
        or state.live_nodes_by_cluster[name]
        or state.hosts_by_cluster[name]
    ]


def choose_queue(state: State, asked: str, default: str) -> str:
    """Returns the queue that `asked` means: cluster/queue, or either half if that is unique."""
    name = asked or default

    def matching(clusters: Iterable[str]) -> list[str]:
        return [one for one in _queues_of(state, clusters) if _is_meant(state, name, one)]

    usable = usable_clusters(state)
    queues = _queues_of(state, usable)
    leaderless = [one for one in state.clusters.rows if leadership.is_leaderless(state, one)]
    # A cluster whose replica may be restarting takes requests, but must not make a name ambiguous
    # just after it was renamed.
    matches = matching(
        one for one in usable if leadership.configured(state, one) and one not in leaderless
    ) or matching(sorted(state.clusters.rows.keys() - leaderless))
    closed = matching(one for one in leaderless if one in usable or leadership.has_work(state, one))
    if closed and not matches:
        others = [one for one in queues if cluster_of(one) not in leaderless]
        instead = f"; use {', '.join(others[:10])}" if others else ""
        raise ServiceError(
            Reason.UNKNOWN_QUEUE,
            f"queue: {closed[0]} takes no requests{instead}. "
            + leadership.explain(state, cluster_of(closed[0])),
        )
    if len(matches) == 1:
        return matches[0]
    if matches:
        message = (
            f"queue: several could be meant; name one of {', '.join(matches)}, "
            "or set default_queue in the service's config."
        )
    elif not queues:
        message = "queue: no replica has a cluster; start one whose config names a cluster."
    else:
        message = f"queue: there is no queue {name[:130]!r}; {suggest(name, queues)}"
    raise ServiceError(Reason.UNKNOWN_QUEUE, message)


def _is_meant(state: State, name: str, queue: str) -> bool:
    cluster, _, short_name = queue.partition("/")
    if name in ("", cluster):
        return state.clusters[cluster].default_queue in ("", short_name)
    return name in (queue, short_name)


def _queues_of(state: State, clusters: Iterable[str]) -> list[str]:
    named = (one for one in clusters if not only_packs(state, one))
    return [f"{one}/{queue}" for one in named for queue in sorted(state.clusters[one].queues)]


def settings_of(state: State, queue: str) -> tuple[ClusterRecord, QueueRecord | None]:
    """Returns a queue's cluster and settings. The latter are None once it has left the config."""
    cluster_name, _, queue_name = queue.partition("/")
    cluster = state.clusters[cluster_name]
    return cluster, cluster.queues.get(queue_name)


def with_queue_defaults(template: Template, queue: QueueRecord) -> Template:
    filled = copy.copy(template)
    walltime = queue.default_walltime or queue.max_walltime
    if walltime and not template.HasField("walltime"):
        filled.walltime.FromMilliseconds(int(walltime * 1000))
    # With no size, a node could not be counted against the queue's memory.
    if queue.total.memory_bytes and queue.per_node.memory_bytes and not template.memory_bytes:
        filled.memory_bytes = queue.per_node.memory_bytes
    return filled


def amounts_of(node: Node, count: int) -> Amounts:
    one = Amounts(nodes=1, cpu=node.cpu, memory_bytes=node.memory_bytes, gpus=node.gpus)
    return add([one] * count)


def add(parts: Iterable[Amounts]) -> Amounts:
    nodes, cpu, memory_bytes, gpus = 0, 0.0, 0, 0
    for part in parts:
        nodes += part.nodes
        cpu += part.cpu
        memory_bytes += part.memory_bytes
        gpus += part.gpus
    return Amounts(nodes=nodes, cpu=cpu, memory_bytes=min(memory_bytes, 2**63 - 1), gpus=gpus)


def over_total(amounts: Amounts, queue: QueueRecord) -> str:
    """Returns the total that these amounts would exceed, as its setting, or nothing."""
    total = queue.total
    if total.HasField("nodes") and amounts.nodes > total.nodes:
        return f"total_nodes = {total.nodes}"
    if total.HasField("cpu") and amounts.cpu > total.cpu + ROUNDING:
        return f"total_cpu = {total.cpu:g}"
    if total.HasField("memory_bytes") and amounts.memory_bytes > total.memory_bytes:
        return f"total_memory = {format_memory(total.memory_bytes)}"
    if total.HasField("gpus") and amounts.gpus > total.gpus:
        return f"total_gpus = {total.gpus}"
    return ""


def unenforced(template: Template, cluster: ClusterRecord) -> list[str]:
    """Returns a warning for each limit in the template that the cluster cannot enforce."""
    asked = {
        "cpu": template.HasField("cpu") and not cluster.enforces_cpu,
        "memory": template.HasField("memory_bytes") and not cluster.enforces_memory,
    }
    return [
        f"Its {resource} limit is not enforced: the service's account has no cgroup for that."
        for resource, missing in asked.items()
        if missing and not cluster.simulated
    ]
