"""What a queue allows. Nothing here does I/O."""

import copy
from collections.abc import Callable, Iterable
from typing import NamedTuple

from watchbill._values import format_duration, format_memory, suggest
from watchbill.v1.app_pb2 import Template
from watchbill.v1.node_pb2 import Node
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.records.records_pb2 import Amounts, ClusterRecord, QueueRecord
from watchbill_server.store.state import State


class _Resource(NamedTuple):
    field: str
    key: str
    """Its name in a queue's settings, after max_ or total_."""
    show: Callable[[float], str] = "{:g}".format


_RESOURCES = (
    _Resource("nodes", "nodes"),
    _Resource("cpu", "cpu"),
    _Resource("memory_bytes", "memory", format_memory),
    _Resource("gpus", "gpus"),
)
_ROUNDING = 1e-6


def usable_queues(state: State) -> list[str]:
    """The queues of the clusters that some live replica can drive."""
    driven = {name for row in state.replicas.rows.values() for name in row.value.clusters}
    return sorted(
        f"{row.id}/{queue}"
        for row in state.clusters.rows.values()
        if row.id in driven
        for queue in row.value.queues
    )


def choose_queue(state: State, asked: str, default: str) -> str:
    """`asked` is cluster/queue, or either half where that leaves no doubt."""
    if not state.replicas.rows:
        # Even this replica's record has gone with its lease, so no queue is known to be missing.
        raise StoreError(
            Reason.STORE_UNAVAILABLE, "This replica is rejoining etcd. Try again, on any replica."
        )
    queues = usable_queues(state)
    name = asked or default
    matches = [queue for queue in queues if name in ("", queue, *queue.split("/"))]
    if len(matches) == 1:
        return matches[0]
    if matches:
        message = (
            f"queue: several could be meant; name one of {', '.join(matches)}, "
            "or set default_queue in the service's config."
        )
    else:
        message = f"queue: there is no queue {name[:130]!r}; {suggest(name, queues)}"
    raise ServiceError(Reason.UNKNOWN_QUEUE, message)


def settings_of(state: State, queue: str) -> tuple[ClusterRecord, QueueRecord | None]:
    """A queue can have been taken out of its cluster's settings while nodes still name it."""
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


def amounts_of(nodes: Iterable[Node]) -> Amounts:
    return add(
        Amounts(nodes=1, cpu=node.cpu, memory_bytes=node.memory_bytes, gpus=node.gpus)
        for node in nodes
    )


def add(parts: Iterable[Amounts]) -> Amounts:
    nodes, cpu, memory_bytes, gpus = 0, 0.0, 0, 0
    for part in parts:
        nodes += part.nodes
        cpu += part.cpu
        memory_bytes += part.memory_bytes
        gpus += part.gpus
    return Amounts(nodes=nodes, cpu=cpu, memory_bytes=min(memory_bytes, 2**63 - 1), gpus=gpus)


def over_total(amounts: Amounts, queue: QueueRecord) -> str:
    """The total that these amounts would pass, as its setting, or nothing."""
    for resource in _exceeded(amounts, queue.total):
        return f"total_{resource.key} = {resource.show(getattr(queue.total, resource.field))}"
    return ""


def why_never(node: Node, template: Template, cluster: ClusterRecord, queue: QueueRecord) -> str:
    """Why the node could not run even on an idle queue, or nothing."""
    asked = amounts_of([node])
    bounds = (
        (queue.per_node, "max_{} of the queue " + node.queue),
        (queue.total, "total_{} of the queue " + node.queue),
        (cluster.largest_host, "the most that a host of " + node.queue + " has"),
    )
    for limit, source in bounds:
        for resource in _exceeded(asked, limit):
            value, most = (resource.show(getattr(one, resource.field)) for one in (asked, limit))
            return (
                f"{resource.key}: {value} is over the limit of {most} "
                f"({source.format(resource.key)}). Ask for less, or use another queue."
            )
    walltime = template.walltime.ToMilliseconds() / 1000
    if queue.max_walltime and walltime > queue.max_walltime:
        return (
            f"walltime: {format_duration(walltime)} is over the limit of "
            f"{format_duration(queue.max_walltime)} (max_walltime of the queue {node.queue}). "
            "Ask for less, or use another queue."
        )
    if queue.total.memory_bytes and not node.memory_bytes:
        return f"memory: the queue {node.queue} rations it (total_memory). Say how much you need."
    return ""


def unenforced(template: Template, cluster: ClusterRecord) -> list[str]:
    asked = {
        "cpu": template.HasField("cpu") and not cluster.enforces_cpu,
        "memory": template.HasField("memory_bytes") and not cluster.enforces_memory,
    }
    return [
        f"Its {resource} limit is not enforced: the service's account has no cgroup for that."
        for resource, missing in asked.items()
        if missing and not cluster.simulated
    ]


def _exceeded(amounts: Amounts, limit: Amounts) -> Iterable[_Resource]:
    return (
        resource
        for resource in _RESOURCES
        if limit.HasField(resource.field)  # type: ignore[arg-type]
        and getattr(amounts, resource.field) > getattr(limit, resource.field) + _ROUNDING
    )
