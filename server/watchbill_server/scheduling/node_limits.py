"""Finds the most that one node may ask for, and refuses or lowers a request by it."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from watchbill._shared.values import format_duration, format_memory
from watchbill.v1.app_pb2 import Template
from watchbill.v1.resource_pb2 import Adjustment
from watchbill_server.model import queues
from watchbill_server.model.node_sets import ranks_per_job
from watchbill_server.records.records_pb2 import Amounts, RequestRecord
from watchbill_server.store.state import State

_HINT = "Ask for less, or use another queue."
_SHOW: dict[str, Callable[[float], str]] = {
    "cpu": "{:g}".format,
    "memory_bytes": format_memory,
    "gpus": "{:g}".format,
    "walltime": format_duration,
}


class Limit(NamedTuple):
    """The most of one resource, and where that limit comes from."""

    field: str
    most: float
    source: str

    @property
    def key(self) -> str:
        """The field as people name it."""
        return self.field.removesuffix("_bytes")


def of_queue(state: State, request: RequestRecord) -> Iterator[Limit]:
    name, ranks = request.template.queue, ranks_per_job(request)
    cluster, queue = queues.settings_of(state, name)
    if queue is None:
        return
    shared = f", shared by {ranks} ranks" if ranks > 1 else ""
    yield from _of_amounts(queue.per_node, 1, f"max_{{}} of the queue {name}")
    yield from _of_amounts(queue.total, ranks, f"total_{{}} of the queue {name}{shared}")
    yield from _of_amounts(cluster.largest_host, 1, f"the most that a host of {name} has")
    if queue.max_walltime:
        yield Limit("walltime", queue.max_walltime, f"max_walltime of the queue {name}")


def exceeded_reason(template: Template, limits: Iterable[Limit]) -> str:
    for limit, asked in _passed(template, limits):
        show = _SHOW[limit.field]
        return (
            f"{limit.key}: {show(asked)} is over the limit of {show(limit.most)} "
            f"({limit.source}). {_HINT}"
        )
    return ""


def infeasible_reason(state: State, request: RequestRecord) -> str:
    """Returns why our own limits would not let the request run even on an idle queue."""
    name, ranks = request.template.queue, ranks_per_job(request)
    _, queue = queues.settings_of(state, name)
    if queue is None:
        return f"The queue {name} is no longer in the service's config."
    if ranks > (queue.total.nodes or ranks):
        return (
            f"count: a set of {ranks} is over the limit of {queue.total.nodes} "
            f"(total_nodes of the queue {name}). {_HINT}"
        )
    if queue.total.memory_bytes and not request.template.memory_bytes:
        return f"memory: the queue {name} rations it (total_memory). Say how much you need."
    if problem := exceeded_reason(request.template, of_queue(state, request)):
        return problem
    # Admission's own test decides, or a rounding error could block the line for good.
    if limit := queues.over_total(queues.amounts_of(request.prototype, ranks), queue):
        return f"count: a set of {ranks} such nodes is over {limit} of the queue {name}. {_HINT}"
    return ""


def coerce(template: Template, limits: Iterable[Limit]) -> tuple[Template, list[Adjustment]]:
    """Lowers the template to the limits, and lists what was changed."""
    fitted, adjustments = copy.copy(template), []
    for limit, asked in _passed(template, limits):
        field, show = limit.field, _SHOW[limit.field]
        if field == "walltime":
            fitted.walltime.FromMilliseconds(int(limit.most * 1000))
        else:
            setattr(fitted, field, limit.most if field == "cpu" else int(limit.most))
        granted = _asked(fitted, field)
        message = f"{limit.key}: lowered from {show(asked)} to {show(granted)} ({limit.source})."
        adjustments.append(Adjustment(field=field, asked=asked, granted=granted, message=message))
    return fitted, adjustments


def _passed(template: Template, limits: Iterable[Limit]) -> Iterator[tuple[Limit, float]]:
    """Yields the lowest limit of each field in which the template asks for more."""
    lowest: dict[str, Limit] = {}
    for limit in limits:
        if limit.field not in lowest or limit.most < lowest[limit.field].most:
            lowest[limit.field] = limit
    for field, limit in lowest.items():
        if (asked := _asked(template, field)) > limit.most + queues.ROUNDING:
            yield limit, asked


def _asked(template: Template, field: str) -> float:
    if field == "walltime":
        return template.walltime.ToMilliseconds() / 1000
    return float(template.cpu or 1 if field == "cpu" else getattr(template, field))


def _of_amounts(amounts: Amounts, shared_by: int, source: str) -> Iterator[Limit]:
    for field, limit in amounts.ListFields():
        if field.name in _SHOW:
            key = field.name.removesuffix("_bytes")
            # To three places and down, so that asking for the limit as it is shown succeeds.
            share = limit if shared_by == 1 else math.floor(limit * 1000 / shared_by) / 1000
            yield Limit(field.name, share, source.format(key))
