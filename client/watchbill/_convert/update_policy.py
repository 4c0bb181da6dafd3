"""Reads a template's `update` table as people give it."""

import dataclasses
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from watchbill._convert import arguments
from watchbill._results import UpdatePolicy
from watchbill.v1 import app_pb2 as pb

_LONGEST_DAYS = 365


def _span(value: Any) -> Duration:
    given = value.seconds + value.nanos / 1e9 if isinstance(value, Duration) else value
    if arguments.seconds(given) > _LONGEST_DAYS * 86400:
        raise ValueError(f"it is over the limit of {_LONGEST_DAYS} days; give less")
    return arguments.duration(given)


def _span_or_zero(value: Any) -> Duration:
    return (
        Duration()
        if str(value) in ("0", "0s") or value in (timedelta(), Duration())
        else _span(value)
    )


_KEYS: dict[str, Callable[[Any], Any]] = {
    "min_healthy": _span_or_zero,
    "deadline": _span,
    "at_a_time": arguments.whole_number(1),
    "stop_first": arguments.boolean,
    "revert": arguments.boolean,
}


def parse(value: object) -> pb.UpdatePolicy:
    """Parses a dict, an UpdatePolicy or its message. Raises ValueError with a hint."""
    if isinstance(value, UpdatePolicy):
        value = dataclasses.asdict(value)
    elif isinstance(value, pb.UpdatePolicy):
        value = {field.name: item for field, item in value.ListFields()}
    if not isinstance(value, Mapping):
        raise ValueError(
            f'got {type(value).__name__}; give a table, such as {{ deadline = "10m" }}'
        )
    fields = arguments.table(value, _KEYS)
    policy = pb.UpdatePolicy(**fields)
    if "deadline" in fields and policy.deadline.ToTimedelta() <= policy.min_healthy.ToTimedelta():
        raise ValueError("no update could meet a deadline within min_healthy; raise the deadline")
    return policy
