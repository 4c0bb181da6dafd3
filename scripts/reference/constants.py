"""The pages that list constants: a node's reasons, limits, metrics and the benchmarks' rows."""

import ast
import importlib

from scripts.reference import config
from scripts.reference.source import (
    Page,
    described,
    details,
    duration,
    find,
    required,
    size,
    table,
    title,
)
from watchbill.runner.log import buffer
from watchbill_server.config import LimitSettings
from watchbill_server.reasons import NodeReason


def reasons() -> Page:
    yield title("Why a node is not running", "the service's list of reasons")
    yield details("watchbill_server.reasons")
    owner = find("watchbill_server.reasons.NodeReason")
    rows = ((f"`{one}`", described(owner[one.name])) for one in NodeReason)
    yield table(("reason", "meaning"), rows)


def limits() -> Page:
    yield title("Limits", "the constants that enforce them")
    yield details("watchbill_server.limits")
    yield "## Limits that you can set"
    yield "These are keys under `[limits]` in the [config](config.md)."
    keys = config.keys_of(LimitSettings)
    yield table(("key", "default", "what"), ((f"`{k.name}`", k.default, k.meaning) for k in keys))
    for heading, path in (
        ("Limits of a template or request", "watchbill._convert.template_fields"),
        ("Other fixed limits", "watchbill_server.limits"),
    ):
        yield f"## {heading}"
        values = vars(importlib.import_module(path))
        names = [name for name in find(path).attributes if type(values[name]) is int]
        rows = [_limit(f"{path}.{name}", values[name]) for name in names]
        if path == "watchbill_server.limits":
            rows.append((size(buffer.KEPT), described(find(f"{buffer.__name__}.KEPT"))))
        yield table(("limit", "what"), rows)


def _limit(path: str, value: int) -> tuple[str, str]:
    show = {"BYTES": size, "SECONDS": duration}.get(path.rpartition("_")[2], "{:,}".format)
    return show(value), described(find(path))


def metrics() -> Page:
    yield title("Metrics", "their declarations")
    yield details("watchbill_server.telemetry.metrics")
    rows = []
    for call in ast.walk(ast.parse(find("watchbill_server.telemetry.metrics").source)):
        first = call.args[0] if isinstance(call, ast.Call) and call.args else None
        if isinstance(first, ast.Constant) and str(first.value).startswith("watchbill_"):
            name, text, labels = [*map(ast.literal_eval, call.args), ()][:3]
            kind = ast.unparse(call.func).lower().removeprefix("scraped")
            name += "_total" * (kind == "counter")
            shown = ", ".join(f"`{label}`" for label in labels)
            rows.append((f"`{name}`", shown, kind, required(text, name)))
    yield table(("metric", "labels", "type", "meaning"), sorted(rows))


def benchmarks() -> Page:
    yield title("How the benchmarks measure", "the docstrings of [the rows](../../benchmarks/rows)")
    yield "[Performance](docs/performance.md) has the figures."
    for name, row in sorted(find("benchmarks.rows").modules.items()):
        if not name.startswith("_"):
            yield f"## `{name}`"
            yield described(row)
