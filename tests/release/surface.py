"""Lists the public surface that the protos do not hold, a line for each thing that must stay.

`make surface` runs it, to add what is new to the listing. It takes nothing away.
"""

import ast
import enum
import inspect
import re
import typing
from importlib.metadata import entry_points, metadata
from pathlib import Path

import click
from pydantic import BaseModel

import watchbill
import watchbill_server.drivers
import watchbill_server.testing
from watchbill._convert.app_file import _AppFile
from watchbill._shared.placeholders import PLACEHOLDERS
from watchbill.cli import main
from watchbill_server.config import QueueSettings, Settings
from watchbill_server.drivers import Driver
from watchbill_server.errors import Reason
from watchbill_server.testing import DriverContract, Service

ROOT = Path(__file__).parents[2]
LISTING = Path(__file__).with_name("surface.txt")

_MADE_BY_USERS = (watchbill.Client, watchbill.AsyncClient, Service, Driver)
_TABLES = [
    ("node reason", "reference/reasons", "Why a node is not running"),
    ("placeholder", "nodes", "Placeholders"),
    ("runner flag", "drivers", "Starting runners"),
    ("etcd member field", "discovery", "Keys"),
    ("discovery label", "monitoring", "Discovery"),
]


def surface():
    lines = {f"extra {name}" for name in metadata("watchbill").get_all("Provides-Extra")}
    for module in (watchbill, watchbill_server.drivers, watchbill_server.testing):
        for name in module.__all__:
            lines.update(_python(f"python {module.__name__}.{name}", getattr(module, name)))
    hooks = ("config", "patience", "scheduler_jobs", "service_options")
    lines.update(f"driver contract {name}" for name in hooks if hasattr(DriverContract, name))
    for path in (ROOT / "client/watchbill/integrations").glob("[!_]*.py"):
        lines.add(f"python watchbill.integrations.{path.stem}")
        lines.update(f"python watchbill.integrations.{path.stem}.{one}" for one in _exports(path))
    lines.update(_flags("command watchbill", main))
    lines.update(_keys("app.toml ", _AppFile))
    lines.update(_keys("config ", Settings), _keys("config queue.", QueueSettings))
    for entry in entry_points(group="watchbill.drivers"):
        driver = entry.load()
        lines.add(f"config driver={entry.name}")
        lines.update(_keys(f"config {entry.name}.", driver.Options))
        lines.update(_keys(f"config {entry.name}.queue.", driver.QueueOptions))
    lines.update(f"error {reason.name}" for reason in Reason)
    for path in (ROOT / "client/watchbill").rglob("*.py"):
        lines.update(f"error {one}" for one in re.findall(r'reason="([A-Z_]+)"', path.read_text()))
    for kind, page, heading in _TABLES:
        lines.update(f"{kind} {name}" for name in _first_column(page, heading))
    for page in (ROOT / "docs").rglob("*.md"):
        names = re.findall(r"\bWATCHBILL_[A-Z_]*[A-Z]\b", page.read_text())
        lines.update(f"variable {name}" for name in names)
    # Each placeholder is a variable too.
    lines.update(f"variable WATCHBILL_{one.upper()}" for one in PLACEHOLDERS)
    # Other tests hold these pages against the service.
    monitoring = (ROOT / "docs/monitoring.md").read_text()
    lines.update(f"route {one}" for one in re.findall(r"^\| `(/\S*)` \|", monitoring, re.MULTILINE))
    metrics = (ROOT / "docs/reference/metrics.md").read_text()
    for name, labels in re.findall(r"^\| `(watchbill_\w+)` \|([^|]*)", metrics, re.MULTILINE):
        lines.update(f"metric {name} {one}".strip() for one in ("", *re.findall(r"\w+", labels)))
    return sorted(lines)


def _first_column(page, heading):
    section = (ROOT / f"docs/{page}.md").read_text().partition(f"# {heading}\n")[2].split("\n#")[0]
    for cell in re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE):
        yield from re.findall(r"`([^`]+)`", cell)


def _python(name, thing):
    yield name
    if not inspect.isclass(thing):
        yield from _arguments(name, thing)
    elif issubclass(thing, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value}" for member in thing)
    elif issubclass(thing, dict):
        yield from (f"{name}[{key}]" for key in thing.__annotations__)
    else:
        ours = [base for base in thing.__mro__ if base.__module__.startswith("watchbill")]
        yield from (f"{name} is a {base.__name__}" for base in thing.__bases__ if _is_named(base))
        for base in ours:
            for key in {*vars(base), *inspect.get_annotations(base)}:
                if not key.startswith("_"):
                    yield f"{name}.{key}"
                    yield from _arguments(f"{name}.{key}", getattr(thing, key, None))
        if thing in _MADE_BY_USERS or issubclass(thing, Exception):
            yield from _arguments(name, thing.__init__)


def _is_named(base):
    return base.__name__ in watchbill.__all__ or issubclass(base, Exception)


def _arguments(name, function):
    """An argument's place is part of it. One that loses its default loses its line."""
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return
    parameters = inspect.signature(function).parameters.values()
    for place, one in enumerate(one for one in parameters if one.name != "self"):
        where = f"{place}: " if one.kind is one.POSITIONAL_OR_KEYWORD else ""
        yield f"{name}({where}{one.replace(annotation=one.empty, default=one.empty)})"
        if one.default is not one.empty:
            yield f"{name}({one.name}) is optional"


def _exports(path):
    """Read and not imported, since each needs its framework."""
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            yield from ast.literal_eval(node.value)
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
            yield node.name
            for method in getattr(node, "body", ()):
                if isinstance(method, ast.FunctionDef) and method.name == "__init__":
                    arguments = [*method.args.args[1:], *method.args.kwonlyargs]
                    yield from (f"{node.name}({one.arg})" for one in arguments)


def _flags(name, command):
    yield name
    context = click.Context(command)
    for option in (one for one in command.params if isinstance(one, click.Option)):
        yield from (f"{name} {word}" for word in (*option.opts, *option.secondary_opts))
    for child in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _flags(f"{name} {child}", command.get_command(context, child))


def _keys(prefix, model):
    for key, field in model.model_fields.items():
        yield prefix + key
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type(BaseModel)):
                yield from _keys(f"{prefix}{key}.", kind)


if __name__ == "__main__":
    lines = {*LISTING.read_text().splitlines(), *surface()}
    LISTING.write_text("\n".join(sorted(lines)) + "\n")
