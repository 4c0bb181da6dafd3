"""Reads what a ResourceManager says. Nothing here does I/O."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from watchbill._shared.values import suggest
from watchbill_server.drivers import Host, QueueLimits

WAITING = ("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED")
RUNNING = "RUNNING"
ENDED = ("FINISHED", "FAILED", "KILLED")
GONE = "GONE"
"""watchbill's own state, for an application that the ResourceManager does not know."""

_MB = 2**20
_STAMP = re.compile(r"^\[[^]]*\d\d:\d\d:\d\d[^]]*\] ?", re.MULTILINE)


@dataclass(frozen=True)
class Application:
    id: str
    state: str
    name: str = ""
    tags: tuple[str, ...] = ()
    diagnostics: str = ""
    address: str = ""
    """The master's HOST:PORT, while it is running."""
    was_placed: bool = False
    """Whether a master of it has ever had a container. If not, it cannot have a job."""
    age: float = 0

    @property
    def has_ended(self) -> bool:
        return self.state in (*ENDED, GONE)


@dataclass(frozen=True)
class Queue:
    is_leaf: bool
    is_open: bool
    limits: QueueLimits


@dataclass(frozen=True)
class Queues:
    by_name: Mapping[str, Queue]
    """Under both their short and their full names."""
    is_complete: bool
    """If not, YARN may make a queue for an application that names it."""

    def why_unusable(self, name: str) -> str:
        if (queue := self.by_name.get(name)) is None:
            leaves = [one for one, each in self.by_name.items() if each.is_leaf]
            hint = f"Set `partition` in the queue's settings; {suggest(name, leaves)}"
            return f"YARN has no queue {name!r}. {hint}" if self.is_complete else ""
        if not queue.is_leaf:
            return f"YARN's queue {name!r} only holds others. Set `partition` to one of those."
        return "" if queue.is_open else f"YARN's queue {name!r} is stopped. Use another."


def application(fields: Mapping[str, Any]) -> Application:
    state = str(fields["state"])
    return Application(
        id=fields["id"],
        state=state,
        name=fields.get("name", ""),
        tags=tuple(fields.get("applicationTags", "").split(",")),
        diagnostics=without_stamps(fields.get("diagnostics") or ""),
        address=fields.get("amRPCAddress", "") if state == RUNNING else "",
        was_placed=state == RUNNING
        or bool(fields.get("launchTime") or fields.get("amContainerLogs")),
        age=fields.get("elapsedTime", 0) / 1000,
    )


def applications(answer: Mapping[str, Any]) -> list[Application]:
    return [application(fields) for fields in _items(answer["apps"], "app")]


def hosts(answer: Mapping[str, Any], queues: tuple[str, ...]) -> list[Host]:
    """Parses the node list. Of a host listed twice, on two ports, the live entry counts."""
    nodes = sorted(_items(answer["nodes"], "node"), key=lambda node: node["state"] == RUNNING)
    return list({node["nodeHostName"]: _host(node, queues) for node in nodes}.values())


def queues(answer: Mapping[str, Any]) -> Queues:
    scheduler = answer["scheduler"]["schedulerInfo"]
    found = list(_queues_under(scheduler.get("rootQueue", scheduler)))
    by_name = {}
    for fields in found:
        is_leaf = not _children(fields) and not _makes_queues(fields)
        queue = Queue(is_leaf, fields.get("state", RUNNING) == RUNNING, _limits(fields))
        path = fields.get("queuePath", fields["queueName"])
        by_name.update({path: queue, path.rpartition(".")[2]: queue})
    is_fixed = scheduler.get("type") == "capacityScheduler" and not any(map(_makes_queues, found))
    return Queues(by_name, is_fixed)


def without_stamps(diagnostics: str) -> str:
    """Strips timestamps, which would change a waiting node's record with every poll."""
    return _STAMP.sub("", diagnostics).strip()


def _items(holder: Any, key: str) -> list[Any]:
    """Reads a JSON list. An empty one comes as null or {}, and a single item may come bare."""
    items = (holder or {}).get(key) or []
    return items if isinstance(items, list) else [items]


def _host(node: Mapping[str, Any], queues: tuple[str, ...]) -> Host:
    is_up = node["state"] == RUNNING

    def amounts(used: int, available: int) -> tuple[int, int]:
        """What is available is below zero on a host that has been made smaller."""
        return max(0, used + available), max(0, available) if is_up else 0

    cpu = amounts(node.get("usedVirtualCores", 0), node.get("availableVirtualCores", 0))
    memory = amounts(node.get("usedMemoryMB", 0) * _MB, node.get("availMemoryMB", 0) * _MB)
    gpus = amounts(_gpus(node.get("usedResource")), _gpus(node.get("availableResource")))
    return Host(node["nodeHostName"], queues, *cpu, *memory, *gpus, is_up, node["state"])


def _gpus(resource: Mapping[str, Any] | None) -> int:
    kinds = _items((resource or {}).get("resourceInformations"), "resourceInformation")
    return sum(kind["value"] for kind in kinds if kind["name"] == "yarn.io/gpu")


def _queues_under(fields: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if "queueName" in fields:
        yield fields
    for child in _children(fields):
        yield from _queues_under(child)


def _children(fields: Mapping[str, Any]) -> list[Any]:
    return _items(fields.get("queues") or fields.get("childQueues"), "queue")


def _makes_queues(fields: Mapping[str, Any]) -> bool:
    return bool(
        fields.get("autoCreateChildQueueEnabled")
        or fields.get("autoCreationEligibility", "off") != "off"
    )


def _limits(fields: Mapping[str, Any]) -> QueueLimits:
    largest = fields.get("maximumAllocation") or {}
    return QueueLimits(
        max_cpu=largest.get("vCores") or None,
        max_memory_bytes=largest.get("memory", 0) * _MB or None,
    )
