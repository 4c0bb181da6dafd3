"""Turns Jobmon's queues and resources into the service's."""

from collections.abc import Iterable, Mapping
from typing import Any

import watchbill
from watchbill._convert.arguments import checked, whole_number
from watchbill._shared.values import suggest

NO_ANSWER = (
    watchbill.UnavailableError,
    watchbill.ConfigurationError,
    watchbill.ResourceExhaustedError,
    watchbill.InternalError,
)
"""Errors that say nothing about the request, which may or may not have been recorded."""

_GIB = 2**30
_OPTIONS = {
    "cores": "cpu",
    "memory": "memory_bytes",
    "runtime": "walltime",
    "project": "account",
    "working_dir": "cwd",
    **{
        name: name
        for name in ("gpus", "qos", "preferred_hosts", "resources", "image", "init", "setup", "env")
    },
}
# Jobmon itself reads the last three.
RESOURCES = (*_OPTIONS, "queue", "stdout", "stderr")


def connect() -> tuple[watchbill.Client, str]:
    """Returns a client and its app. Timeouts are short: a waiting Jobmon sends no heartbeats."""
    client = watchbill.Client(wait_for_service=5, outage_timeout=1)
    return client, client.app or "jobmon"


def queue_of(name: str) -> str:
    """Returns a queue's name from Jobmon's, which goes in a URL and so has `:` for `/`."""
    return name.replace(":", "/")


def node_options(queue: str, resources: Mapping[str, Any]) -> dict[str, Any]:
    for key in resources:
        if key not in RESOURCES:
            hint = suggest(key, RESOURCES)
            raise watchbill.InvalidArgumentError(f"unknown compute resource {key!r}; {hint}")
    options = {_OPTIONS[key]: value for key, value in resources.items() if key in _OPTIONS}
    if "memory" in resources:
        options["memory_bytes"] = _whole_gib(resources["memory"]) * _GIB
    return options | {"queue": queue_of(queue)}


def adjusted(
    resources: Mapping[str, Any], adjustments: Iterable[watchbill.Adjustment]
) -> dict[str, Any]:
    keys = {option: key for key, option in _OPTIONS.items()}
    result = dict(resources)
    for each in adjustments:
        granted = each.granted // _GIB if keys[each.field] == "memory" else each.granted
        result[keys[each.field]] = int(granted) if granted.is_integer() else granted
    if "memory" in result:
        result["memory"] = _whole_gib(result["memory"])
    return result


def _whole_gib(memory: object) -> int:
    """Returns at least 1 GiB. Jobmon rounds a small size to 0, which no retry would raise."""
    return max(1, checked("memory", whole_number(0), memory))
