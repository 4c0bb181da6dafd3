"""The most that one node may ask for, and what follows for a request. Nothing here does I/O."""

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

_CURE = "Ask for less, or use another queue."
_SHOW: dict[str, Callable[[float], str]] = {
    "cpu": "{:g}".format,
    "memory_bytes": format_memory,
    "gpus": "{:g}".format,
    "walltime": format_duration,
}


class Limit(NamedTuple):
    field: str
    limit: float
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
    for ceiling, asked in _passed(template, limits):
        show = _SHOW[ceiling.field]
        return (
            f"{ceiling.key}: {show(asked)} is over the limit of {show(ceiling.limit)} "
            f"({ceiling.source}). {_CURE}"
        )
    return ""


def infeasible_reason(state: State, request: RequestRecord) -> str:
    """Why our own limits would not let the request run even on an idle queue, or nothing."""
    name, ranks = request.template.queue, ranks_per_job(request)
    _, queue = queues.settings_of(state, name)
    if queue is None:
        return f"The queue {name} is no longer in the service's config."
    if ranks > (queue.total.nodes or ranks):
        return (
            f"count: a set of {ranks} is over the limit of {queue.total.nodes} "
            f"(total_nodes of the queue {name}). {_CURE}"
        )
    if queue.total.memory_bytes and not request.template.memory_bytes:
        return f"memory: the queue {name} rations it (total_memory). Say how much you need."
    if problem := exceeded_reason(request.template, of_queue(state, request)):
        return problem
    # Admission's own test has the last word, or a rounding error could block the line for good.
    if limit := queues.over_total(queues.amounts_of(request.prototype, ranks), queue):
        return f"count: a set of {ranks} such nodes is over {limit} of the queue {name}. {_CURE}"
    return ""


def coerce(template: Template, limits: Iterable[Limit]) -> tuple[Template, list[Adjustment]]:
    fitted, adjustments = copy.copy(template), []
    for ceiling, asked in _passed(template, limits):
        field, show = ceiling.field, _SHOW[ceiling.field]
        if field == "walltime":
            fitted.walltime.FromMilliseconds(int(ceiling.limit * 1000))
        else:
            setattr(fitted, field, ceiling.limit if field == "cpu" else int(ceiling.limit))
        granted = _asked(fitted, field)
        message = (
            f"{ceiling.key}: lowered from {show(asked)} to {show(granted)} ({ceiling.source})."
        )
        adjustments.append(Adjustment(field=field, asked=asked, granted=granted, message=message))
    return fitted, adjustments


def _passed(template: Template, limits: Iterable[Limit]) -> Iterator[tuple[Limit, float]]:
    """For each field, the lowest ceiling, if the template asks for more."""
    lowest: dict[str, Limit] = {}
    for ceiling in limits:
        if ceiling.field not in lowest or ceiling.limit < lowest[ceiling.field].limit:
            lowest[ceiling.field] = ceiling
    for field, ceiling in lowest.items():
        if (asked := _asked(template, field)) > ceiling.limit + queues.ROUNDING:
            yield ceiling, asked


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
