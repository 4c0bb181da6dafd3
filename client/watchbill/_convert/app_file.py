"""Reads the app.toml of `watchbill up`.

`watchbill up FILE` reads an app from a TOML file. The file gives the app a name, and one or more
templates, each of which says how to start a node. An unknown key is an error. [Apps](docs/apps.md)
has a whole example.
"""

import json
import os
import shlex
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from watchbill._convert import health_checks
from watchbill._convert.arguments import checked
from watchbill._convert.decode import decode
from watchbill._convert.template_fields import FIELDS, absolute_cwd
from watchbill._errors import InvalidArgumentError
from watchbill._results import App, HealthCheck, Template, UpdatePolicy
from watchbill._shared.toml import Name, Table, TypedFloat, check_table, read_toml


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, TypedFloat):
        return value.as_typed
    if isinstance(value, str | int):
        return str(value)
    raise ValueError("this should be text or a number; put it in quotes")


def _refuse_one_string(command: object) -> object:
    if not isinstance(command, str):
        return command
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    listed = json.dumps(words or ["program", "argument"], ensure_ascii=False)
    in_shell = json.dumps(["sh", "-c", command], ensure_ascii=False)
    raise ValueError(
        f"this is one string, and no shell splits it; write a list, {listed}, "
        f"or {in_shell} for a shell line"
    )


def _health(value: object) -> HealthCheck | None:
    health = health_checks.parse(value)
    return None if health.check == health_checks.OFF else decode(HealthCheck, health)


_Text = Annotated[str, BeforeValidator(_as_text)]
_FIELDS_BY_KEY = {row.key or name: name for name, row in FIELDS.items() if row.key is not None}
_TYPES = get_type_hints(Template)


def _toml_type(name: str) -> Any:
    """Returns a field's pydantic type. Where text is wanted, a number counts as it was typed."""
    kind, parse = _TYPES[name], FIELDS[name].parse
    if name == "command":
        return Annotated[list[_Text], BeforeValidator(_refuse_one_string)]
    if name == "health":
        return Annotated[Any, AfterValidator(_health)]
    if name == "update":
        return Annotated[Any, AfterValidator(lambda value: decode(UpdatePolicy, parse(value)))]
    if kind is str:
        return Annotated[_Text, AfterValidator(parse)]
    if kind == Mapping[str, str]:
        return dict[str, _Text]
    if kind == timedelta | None:
        return Annotated[Any, AfterValidator(lambda value: parse(str(value)).ToTimedelta())]
    return bool if kind == bool | None else Annotated[Any, AfterValidator(parse)]


if TYPE_CHECKING:
    _TemplateTable = Table
else:
    _TemplateTable = create_model(
        "_TemplateTable",
        __base__=Table,
        **{key: (_toml_type(name), None) for key, name in _FIELDS_BY_KEY.items()},
    )


class _AppFile(Table):
    name: Annotated[Name, BeforeValidator(_as_text)]
    """The app's name. Required."""
    supervisor: _TemplateTable | None = None
    """`[supervisor]` is the template of its supervisor. Workers start once that is ready."""
    worker: _TemplateTable | None = None
    """`[worker]` is the worker template named `default`, which a request uses if it names none."""
    workers: dict[Name, _TemplateTable] = Field({})
    """`[workers.NAME]` is a further worker template."""

    @property
    def templates(self) -> dict[str, _TemplateTable]:
        return {"default": self.worker, **self.workers} if self.worker else self.workers

    @model_validator(mode="before")
    @classmethod
    def _refuse_misplaced_keys(cls, table: dict[str, Any]) -> dict[str, Any]:
        named = table.get("workers")
        for key, name in _FIELDS_BY_KEY.items():
            if key in table:
                raise ValueError(f"{key!r} belongs to a template; move it under [worker]")
            if (
                isinstance(named, dict)
                and _TYPES[name] != Mapping[str, str]
                and not isinstance(named.get(key, {}), dict)
            ):
                raise ValueError("[workers] has no name; write [worker], or [workers.NAME]")
        return table

    @model_validator(mode="after")
    def _check_templates(self) -> "_AppFile":
        if self.worker and "default" in self.workers:
            raise ValueError("[worker] and [workers.default] are the same template; keep one")
        if not (self.templates or self.supervisor):
            raise ValueError('it has no template; add [worker] with command = ["program", ...]')
        return self


def read_app(path: str | Path, is_remote: bool = False) -> App:
    """Reads an app.toml. Raises InvalidArgumentError, with a line for each problem."""
    folder = None if is_remote else os.path.dirname(os.path.abspath(path))
    try:
        file = check_table(_AppFile, read_toml(Path(path)))
        return App(
            name=file.name,
            supervisor=_template(file.supervisor, folder) if file.supervisor else None,
            workers={name: _template(table, folder) for name, table in file.templates.items()},
        )
    except ValueError as error:
        lines = (f"{path}: {line}" for line in str(error).splitlines())
        raise InvalidArgumentError("\n".join(lines)) from None


def _template(table: _TemplateTable, folder: str | None) -> Template:
    fields = {_FIELDS_BY_KEY[key]: value for key, value in table if value is not None}
    if cwd := fields.get("cwd"):
        fields["cwd"] = checked("cwd", lambda text: absolute_cwd(text, folder), cwd)
    return Template(**fields, preferred_cwd=folder or "")
