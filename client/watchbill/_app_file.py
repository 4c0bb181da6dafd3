"""The app.toml that `watchbill up` reads."""

import json
import os
import shlex
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from watchbill._arguments import host_names, shell_lines, whole_number
from watchbill._commands import parse_ready_check
from watchbill._errors import InvalidArgumentError
from watchbill._results import App, Template
from watchbill._toml import Amount, Memory, Name, Seconds, Table, TypedFloat, check_table, read_toml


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
    listed = ", ".join(map(_quoted, words or ["program", "argument"]))
    raise ValueError(
        f"this is one string, and no shell splits it; write a list, [{listed}], "
        f'or ["sh", "-c", {_quoted(command)}] for a shell line'
    )


def _quoted(word: str) -> str:
    return json.dumps(word, ensure_ascii=False)


_Text = Annotated[str, BeforeValidator(_as_text)]
_Lines = Annotated[list[str], BeforeValidator(shell_lines)]
_WholeNumber = Annotated[int, BeforeValidator(whole_number(0))]


class _TemplateTable(Table):
    command: Annotated[list[_Text], BeforeValidator(_refuse_one_string)] = Field([])
    cpu: Amount | None = None
    memory: Memory | None = None
    gpus: _WholeNumber | None = None
    walltime: Seconds | None = None
    queue: Annotated[str, AfterValidator(str.strip)] = ""
    ready: Annotated[str, AfterValidator(parse_ready_check)] = ""
    env: dict[str, _Text] = Field({})
    cwd: str = ""
    image: _Text = ""
    account: _Text = ""
    qos: _Text = ""
    preferred_hosts: Annotated[list[str], BeforeValidator(host_names)] = Field([])
    preemptible: bool | None = None
    resources: dict[str, _Text] = Field({})
    init: _Lines = Field([])
    setup: _Lines = Field([])
    count: _WholeNumber | None = None


class _AppFile(Table):
    name: Annotated[Name, BeforeValidator(_as_text)]
    supervisor: _TemplateTable | None = None
    worker: _TemplateTable | None = None
    workers: dict[Name, _TemplateTable] = Field({})

    @property
    def templates(self) -> dict[str, _TemplateTable]:
        return {"default": self.worker, **self.workers} if self.worker else self.workers

    @model_validator(mode="before")
    @classmethod
    def _refuse_misplaced_keys(cls, table: dict[str, Any]) -> dict[str, Any]:
        named = table.get("workers")
        for key in _TemplateTable.model_fields:
            if key in table:
                raise ValueError(f"{key!r} belongs to a template; move it under [worker]")
            if (
                isinstance(named, dict)
                and key not in ("env", "resources")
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


def read_app(path: str | Path) -> App:
    """Raises InvalidArgumentError, with a line for each problem."""
    try:
        file = check_table(_AppFile, read_toml(Path(path)))
    except ValueError as error:
        lines = (f"{path}: {line}" for line in str(error).splitlines())
        raise InvalidArgumentError("\n".join(lines)) from None
    folder = os.path.dirname(os.path.abspath(path))
    return App(
        name=file.name,
        supervisor=_template(file.supervisor, folder) if file.supervisor else None,
        workers={name: _template(table, folder) for name, table in file.templates.items()},
    )


def _template(table: _TemplateTable, folder: str) -> Template:
    # `~` is left for the node's host.
    is_relative = table.cwd and not table.cwd.startswith(("/", "~"))
    return Template(
        **table.model_dump(exclude={"memory", "walltime", "cwd"}),
        memory_bytes=table.memory,
        walltime=timedelta(seconds=table.walltime) if table.walltime else None,
        cwd=os.path.normpath(os.path.join(folder, table.cwd)) if is_relative else table.cwd,
        preferred_cwd=folder,
    )
