"""The service's config and the app file, from the models that check them."""

import json
import re
import typing
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from pydantic import BaseModel

from scripts.reference import python
from scripts.reference.source import (
    Page,
    described,
    details,
    docstring,
    duration,
    find,
    link,
    size,
    table,
    title,
)
from watchbill._convert.app_file import _FIELDS_BY_KEY, _AppFile
from watchbill_server.config import QueueSettings, Settings, _ClusterKeys
from watchbill_server.drivers.batch.options import BatchOptions, BatchQueueOptions

_BATCH = (BatchOptions, BatchQueueOptions)
_FIXED_TIMERS = (
    "runners.probes._INTERVAL",
    "controllers.cluster.silent_runners.FAILOVER_GRACE",
    "store.replica_lease.LEASE_TTL",
    "scheduling.leaderless.RESTART_TIMEOUT",
    "model.crash_loops.STABLE_AFTER",
    "controllers.apps.rollout._QUEUED_TIMEOUT",
    "controllers.cluster.warm_pool._QUEUED_TIMEOUT",
    "runners.tickets._UNUSED_SLOT_TIMEOUT",
)
# The first of these in a key's annotation names its type.
_TYPES = {
    "dict|Mapping|HealthCheck|UpdatePolicy": "table",
    "list|tuple|Sequence": "list",
    "Seconds|Walltime|timedelta|_Delay": "duration",
    "Memory": "size",
    "Path": "path",
    "bool": "boolean",
    "int|float": "number",
}


class Key(NamedTuple):
    name: str
    type: str
    default: str
    meaning: str


def page() -> Page:
    yield title("Config", "the code that checks the config")
    yield details("watchbill_server.config")
    timers = []
    for path, model in (
        *_with_inner("", Settings),
        ("clusters.NAME", _ClusterKeys),
        *_with_inner("clusters.NAME.queues.NAME", QueueSettings),
    ):
        place = f"`[{path}]`" if path else "Top-level keys"
        yield f"## {place}"
        yield docstring(_class(model))
        keys = list(keys_of(model))
        yield _keys_table(keys)
        timers += _timers(keys, link(place))
    yield "## Drivers"
    yield "Each driver adds keys to its cluster's table and to its queues' tables."
    drivers = {"Batch schedulers": _BATCH}
    for entry in sorted(entry_points(group="watchbill.drivers"), key=lambda entry: entry.name):
        drivers[f"`{entry.name}`"] = (entry.load().Options, entry.load().QueueOptions)
    for name, models in drivers.items():
        yield f"### {name}"
        if models is _BATCH:
            yield "These keys are for `slurm`, `gridengine`, `pbs` and `torque`."
        elif is_batch := issubclass(models[0], BatchOptions):
            yield "It takes the keys of all [batch schedulers](#batch-schedulers)."
        elif not any(model.model_fields for model in models):
            yield "It adds no key."
        for path, model, base in zip(("", ".queues.NAME"), models, _BATCH, strict=True):
            shared = base.model_fields if models is not _BATCH and is_batch else ()
            if keys := [key for key in keys_of(model, flat=True) if key.name not in shared]:
                yield f"In `[clusters.NAME{path}]`:"
                yield _keys_table(keys)
            if model is not base or models is _BATCH:
                yield docstring(_class(model)).partition("\n\n")[2]
            timers += _timers(keys, link(name)) if name != "`dummy`" else ()
    yield "## Timers"
    yield "A template's own timers are in the [app file](app-file.md)."
    for path in _FIXED_TIMERS:
        timer = find(f"watchbill_server.{path}")
        timers.append(("", "Fixed", duration(float(timer.value)), described(timer)))
    yield table(("key", "where", "default", "meaning"), timers)
    yield "## Sizes and durations"
    yield details("watchbill._shared.values")


def _with_inner(path: str, model: Any) -> Iterator[tuple[str, Any]]:
    yield path, model
    for name, inner in _tables(model).items():
        yield f"{path}.{name}".lstrip("."), inner


def _keys_table(keys: list[Key]) -> str:
    return table(
        ("key", "type", "default", "meaning"), (key._replace(name=f"`{key.name}`") for key in keys)
    )


def _timers(keys: list[Key], where: str) -> list[tuple[str, ...]]:
    """Returns a row for each timer, with the first sentence of its description."""
    return [
        (f"`{key.name}`", where, key.default, re.split(r"(?<=\.)\s", key.meaning)[0])
        for key in keys
        if key.type == "duration" and key.default
    ]


def app_file() -> Page:
    yield title("App file", "the code that reads the file")
    yield details("watchbill._convert.app_file")
    yield "## Top-level keys"
    yield table(("key", "meaning"), ((f"`{key.name}`", key.meaning) for key in keys_of(_AppFile)))
    template = find("watchbill.Template")
    yield "## A template's keys"
    yield details("watchbill.Template")
    yield _fields(template, dict(sorted(_FIELDS_BY_KEY.items())))
    for key, name in (("health", "HealthCheck"), ("update", "UpdatePolicy")):
        owner = find(f"watchbill.{name}")
        yield f"## `{key}`"
        yield described(owner)
        yield _fields(owner, {name: name for name in owner.attributes})
    yield "## Sizes and durations"
    yield details("watchbill._shared.values")


def _fields(owner: Any, names: dict[str, str]) -> str:
    def kind(name: str) -> str:
        return "size" if name.endswith("_bytes") else _type(str(owner[name].annotation))

    rows = ((f"`{key}`", kind(name), python.meaning(owner, name)) for key, name in names.items())
    return table(("key", "type", "meaning"), rows)


def keys_of(model: Any, flat: bool = False) -> Iterator[Key]:
    """Yields a table's keys, and if `flat` those of the tables in it."""
    owner, tables = _class(model), _tables(model)
    for name, field in model.model_fields.items():
        kind = "table" if name in tables else _type(f"{owner[name].annotation} {field.annotation}")
        default = field.get_default(call_default_factory=True)
        shown = "required" if field.is_required() else _value(default, kind)
        yield Key(name, kind, shown, python.meaning(owner, name))
        for key in keys_of(tables[name], flat) if flat and name in tables else ():
            yield key._replace(name=f"{name}.{key.name}")


def _class(model: Any) -> Any:
    return find(f"{model.__module__}.{model.__name__}")


def _tables(model: Any) -> dict[str, Any]:
    return {
        name: kind
        for name, field in model.model_fields.items()
        for kind in (field.annotation, *typing.get_args(field.annotation))
        if isinstance(kind, type(BaseModel))
    }


def _type(annotation: str) -> str:
    kinds = (kind for names, kind in _TYPES.items() if re.search(rf"\b({names})\b", annotation))
    return next(kinds, "text")


def _value(value: Any, kind: str) -> str:
    if value in (None, "", [], (), {}) or isinstance(value, BaseModel):
        return ""
    if kind in ("duration", "size"):
        return duration(value) if kind == "duration" else size(value)
    return f"`{json.dumps(value, default=str)}`"
