"""Converts Kubernetes nodes and their pods' requests to hosts. Nothing here does I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from lightkube.utils.quantity import parse_quantity

from watchbill_server.drivers import Host
from watchbill_server.drivers.kubernetes.manifests import Manifest
from watchbill_server.drivers.kubernetes.options import QueueOptions

PodUsage = tuple[str, Counter[str]]
"""A host's name, and what one pod requests there, in thousandths."""


def usage_of(pod: Manifest) -> PodUsage:
    spec = pod["spec"]
    beside, before = _amounts({}), _amounts({})
    for container in spec.get("initContainers", ()):
        if container.get("restartPolicy") == "Always":
            beside += _requests(container)
        else:
            before |= beside + _requests(container)
    held = sum(map(_requests, spec["containers"]), beside) | before | _requests(spec)
    return spec.get("nodeName", ""), held + _amounts(spec.get("overhead", {}))


def hosts_of(
    nodes: Iterable[Manifest],
    usages: Iterable[PodUsage] | None,
    queues: Mapping[str, QueueOptions],
) -> Iterator[Host]:
    """Yields a host for each node that a queue selects. Without `usages`, nothing is free."""
    held: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for name, amounts in usages or ():
        held[name] += amounts
    for node in nodes:
        metadata, spec, status = node["metadata"], node.get("spec", {}), node.get("status", {})
        labels = metadata.get("labels", {}).items()
        reached = {
            name: queue
            for name, queue in queues.items()
            if _spec(queue).get("nodeSelector", {}).items() <= labels
        }
        if not reached:
            continue
        gpus = {queue.gpu_resource for queue in reached.values()}
        is_ready = any(
            (one["type"], one["status"]) == ("Ready", "True")
            for one in status.get("conditions", ())
        )
        is_cordoned = spec.get("unschedulable", False)
        is_open = any(_tolerates(queue, spec.get("taints", ())) for queue in reached.values())
        total = _amounts(status.get("allocatable", {}))
        is_known = usages is not None and is_ready and is_open
        free = total - held[metadata["name"]] if is_known else _amounts({})
        state = "Ready" if is_ready else "NotReady"
        total_gpus = sum(total[name] for name in gpus) // 1000
        type_labels = {queue.gpu_type_label for queue in reached.values()}
        yield Host(
            metadata["name"],
            tuple(reached),
            total_cpu=total["cpu"] / 1000,
            free_cpu=free["cpu"] / 1000,
            total_memory_bytes=total["memory"] // 1000,
            free_memory_bytes=free["memory"] // 1000,
            total_gpus=total_gpus,
            free_gpus=sum(free[name] for name in gpus) // 1000,
            available=is_ready and not is_cordoned,
            scheduler_state=state + (",SchedulingDisabled" if is_cordoned else ""),
            gpu_types={value: total_gpus for label, value in labels if label in type_labels},
        )


def _tolerates(queue: QueueOptions, taints: Iterable[Manifest]) -> bool:
    """Checks a node's taints. A GPU's taint passes: clusters commonly add that toleration."""
    tolerations = [*_spec(queue).get("tolerations", ())]
    tolerations.append({"key": queue.gpu_resource, "operator": "Exists"})
    return all(
        taint["effect"] == "PreferNoSchedule"
        or any(
            one.get("key", "") in ("", taint["key"])
            and one.get("effect", "") in ("", taint["effect"])
            and (one.get("operator") == "Exists" or one.get("value") == taint.get("value"))
            for one in tolerations
        )
        for taint in taints
    )


def _spec(queue: QueueOptions) -> Manifest:
    return dict(queue.pod_template.get("spec", {}))


def _requests(holder: Manifest) -> Counter[str]:
    return _amounts(holder.get("resources", {}).get("requests", {}))


def _amounts(quantities: Mapping[str, str]) -> Counter[str]:
    return Counter({name: int(1000 * (parse_quantity(q) or 0)) for name, q in quantities.items()})
