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
    size,
    table,
    title,
)
from watchbill._convert.app_file import _FIELDS_BY_KEY, _AppFile
from watchbill_server.config import QueueSettings, Settings, _ClusterKeys
from watchbill_server.drivers.batch.options import BatchOptions, BatchQueueOptions

_BATCH = (BatchOptions, BatchQueueOptions)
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
    timers: dict[str, Key] = {}

    def section(level: str, path: str, model: Any, driver: str = "") -> Page:
        yield f"{level} {f'`[{path}]`' if path else 'Top-level keys'}" if level else ""
        yield docstring(_class(model)) if level else ""
        keys = list(keys_of(model, flat=bool(driver)))
        shared = next((base.model_fields for base in _BATCH if base in model.__mro__[1:]), {})
        if keys := [key for key in keys if key.name not in shared]:
            yield table(("key", "type", "default", "meaning"), (_row(key) for key in keys))
        if driver:
            yield docstring(_class(model)).partition("\n\n")[2]
        for key in keys:
            if key.type == "duration":
                timers.setdefault(f"{path}.{key.name}".lstrip("."), key)
        for name, inner in _tables(model).items() if not driver else ():
            yield from section(level, f"{path}.{name}".lstrip("."), inner)

    yield from section("##", "", Settings)
    yield from section("##", "clusters.NAME", _ClusterKeys)
    yield from section("##", "clusters.NAME.queues.NAME", QueueSettings)
    yield "## Drivers"
    yield "Each driver adds keys to its cluster's table and to its queues' tables."
    yield "### Batch schedulers"
    for place, base in zip(("", ".queues.NAME"), _BATCH, strict=True):
        yield f"In `[clusters.NAME{place}]`, on Slurm, Grid Engine, PBS and Torque:"
        yield from section("", f"clusters.NAME{place}", base, "batch")
    for entry in sorted(entry_points(group="watchbill.drivers"), key=lambda entry: entry.name):
        driver = entry.load()
        yield f"### `{entry.name}`"
        if issubclass(driver.Options, _BATCH):
            yield "It takes the keys of all [batch schedulers](#batch-schedulers)."
        for place, model in (("", driver.Options), (".queues.NAME", driver.QueueOptions)):
            if model.model_fields and model not in _BATCH:
                yield f'In `[clusters.NAME{place}]`, with `driver = "{entry.name}"`:'
                yield from section("", f"clusters.NAME{place}", model, entry.name)
        if not (driver.Options.model_fields or driver.QueueOptions.model_fields):
            yield "It adds no key."
    yield "## Timers"
    yield "These are all the durations above. The [limits](limits.md) have the fixed ones."
    rows = ((f"`{name}`", key.default, key.meaning) for name, key in timers.items())
    yield table(("key", "default", "meaning"), rows)
    yield "## Sizes and durations"
    yield details("watchbill._shared.values")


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


def _row(key: Key) -> Key:
    return key._replace(name=f"`{key.name}`")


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
