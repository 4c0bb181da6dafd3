"""The app.toml that `watchbill up` reads."""

import json
import shlex
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from watchbill._arguments import host_names, whole_number
from watchbill._commands import parse_ready_check
from watchbill._toml import Amount, Memory, Name, Seconds, Table, TypedFloat, check_table, read_toml

# Keys that this version cannot honour, with what to do instead.
_UNSUPPORTED_KEYS = {
    "init": 'put its lines in the command, as ["sh", "-c", "LINES && exec PROGRAM"]',
    "setup": 'put its lines in the command, as ["sh", "-c", "LINES && exec PROGRAM"]',
}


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


def _refuse_count(count: int) -> int:
    if count:
        raise ValueError(
            "this version stores templates and keeps no workers up by itself; "
            f"remove count, then run `watchbill request APP -n {count}`"
        )
    return count


_Text = Annotated[str, BeforeValidator(_as_text)]
_WholeNumber = Annotated[int, BeforeValidator(whole_number(0))]


class Worker(Table):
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
    count: Annotated[_WholeNumber, AfterValidator(_refuse_count)] = 0

    @model_validator(mode="before")
    @classmethod
    def _refuse_unsupported_keys(cls, table: Any) -> Any:
        for key, cure in _UNSUPPORTED_KEYS.items():
            if isinstance(table, dict) and key in table:
                raise ValueError(f"{key!r} has no effect in this version; {cure}")
        return table


class AppFile(Table):
    name: Annotated[Name, BeforeValidator(_as_text)]
    worker: Worker | None = None
    workers: dict[Name, Worker] = Field({})

    @property
    def templates(self) -> dict[str, Worker]:
        return {"default": self.worker, **self.workers} if self.worker else self.workers

    @model_validator(mode="before")
    @classmethod
    def _refuse_misplaced_keys(cls, table: dict[str, Any]) -> dict[str, Any]:
        if "supervisor" in table:
            raise ValueError(
                "[supervisor] has no effect in this version; remove it, and start the supervisor "
                "with `watchbill run APP -- COMMAND`"
            )
        named = table.get("workers")
        for key in Worker.model_fields:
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
    def _check_templates(self) -> "AppFile":
        if self.worker and "default" in self.workers:
            raise ValueError("[worker] and [workers.default] are the same template; keep one")
        if not self.templates:
            raise ValueError('it has no template; add [worker] with command = ["program", ...]')
        return self


def read_app_file(path: Path) -> AppFile:
    """Raises ValueError, with a line for each problem."""
    return check_table(AppFile, read_toml(path))
