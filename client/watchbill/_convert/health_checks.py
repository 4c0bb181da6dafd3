"""Reads a `health` setting as people give it, and completes it with its defaults."""

import contextlib
import copy
import dataclasses
import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any

from google.protobuf.duration_pb2 import Duration

from watchbill._convert import arguments
from watchbill._results import HealthCheck
from watchbill._shared.placeholders import parse_ready_check
from watchbill.v1 import app_pb2 as pb

OFF = "none"
_NO_CHECKS = ("self", "started")
_CHOICES = "tcp, http:/path, grpc or exec:COMMAND"
_LONGEST_COMMAND = 4096
_SHORTEST_SECONDS = 0.1
_LONGEST_SECONDS = 86400


def _check(value: object) -> str:
    text = arguments.trimmed(value)
    kind, _, command = (part.strip() for part in text.partition(":"))
    if kind.lower() == "exec":
        if not 0 < len(command) <= _LONGEST_COMMAND:
            raise ValueError(f"write exec: and a shell line of up to {_LONGEST_COMMAND} characters")
        return f"exec:{command}"
    if text.lower() in ("", "true"):
        return ""
    if text.lower() in (OFF, "false"):
        return OFF
    with contextlib.suppress(ValueError):
        if (check := parse_ready_check(text)) not in _NO_CHECKS:
            return check
    raise ValueError(f"{text[:100]!r} is not a health check; use {_CHOICES}")


def _span(value: Any) -> Duration:
    given = value.seconds + value.nanos / 1e9 if isinstance(value, Duration) else value
    if not _SHORTEST_SECONDS <= (seconds := arguments.seconds(given)) <= _LONGEST_SECONDS:
        raise ValueError(f"{seconds:g} s is out of range; give 0.1 s to 24 h")
    return arguments.duration(seconds)


_KEYS: dict[str, Callable[[Any], Any]] = {
    "check": _check,
    "every": _span,
    "timeout": _span,
    "unlist_after": arguments.whole_number(1),
    "restart_after": arguments.whole_number(0),
}


def parse(value: object) -> pb.HealthCheck:
    """Parses true, false, a table, or text such as `http:/healthz,every=5s`."""
    health = pb.HealthCheck(**arguments.table(_as_table(value), _KEYS))
    if 0 < health.restart_after < health.unlist_after:
        raise ValueError("restart_after is below unlist_after; raise it, or give 0 for never")
    return health


def _as_table(value: object) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, HealthCheck):
        return dataclasses.asdict(value)
    if isinstance(value, pb.HealthCheck):
        return {field.name: item for field, item in value.ListFields()}
    if not isinstance(value, bool | str):
        raise ValueError(f"got {type(value).__name__}; give true, a check or a table")
    check, *pairs = re.split(r"(?:^|,)\s*([\w-]+)\s*=", str(value))
    keys = (key.replace("-", "_") for key in pairs[::2])
    return {"check": check, **dict(zip(keys, pairs[1::2], strict=True))}


def with_defaults(given: pb.HealthCheck, ready: str) -> pb.HealthCheck | None:
    """Returns it with every field set, or None if it is off. Raises ValueError with a hint."""
    if given.check == OFF:
        return None
    health = copy.copy(given)
    health.check = health.check or ready
    if health.check in _NO_CHECKS:
        raise ValueError(f"there is no check to repeat, since ready is {ready}; use {_CHOICES}")
    if not health.HasField("every"):
        health.every.FromTimedelta(timedelta(seconds=5))
    if not health.HasField("timeout"):
        health.timeout.FromTimedelta(timedelta(seconds=2))
    health.unlist_after = health.unlist_after or min(2, health.restart_after or 2)
    if not health.HasField("restart_after"):
        health.restart_after = min(3 * health.unlist_after, 2**31 - 1)
    return health


def runs_command(health: pb.HealthCheck) -> bool:
    return health.check.partition(":")[0].strip().lower() == "exec"
