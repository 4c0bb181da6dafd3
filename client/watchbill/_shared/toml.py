"""Reads a TOML file into a pydantic model, with errors that name the key and give a hint."""

import re
import unicodedata
from collections.abc import Sequence
from datetime import time
from pathlib import Path
from typing import Annotated, Any, TypeVar

import tomli
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)

from watchbill._shared.values import (
    parse_amount,
    parse_duration,
    parse_memory,
    parse_name,
    parse_walltime,
    suggest,
)

Name = Annotated[str, AfterValidator(parse_name)]
Amount = Annotated[float, BeforeValidator(parse_amount)]
Memory = Annotated[int, BeforeValidator(parse_memory)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]
Walltime = Annotated[float, BeforeValidator(parse_walltime)]

_LARGEST_FILE = 2**20


class TypedFloat(float):
    """A float that keeps its spelling, since 3.10 taken as text must not become "3.1"."""

    def __init__(self, as_typed: str) -> None:
        self.as_typed = as_typed


class _UnknownTableError(ValueError):
    def __init__(self, problem: str, key: str) -> None:
        super().__init__(problem)
        self.key = key


class Table(BaseModel):
    """A TOML table in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                problem = f"unknown key {key!r}; {suggest(key, cls.model_fields)}"
                if isinstance(table[key], dict):
                    raise _UnknownTableError(problem, key)
                raise ValueError(problem)
        return table


TableT = TypeVar("TableT", bound=Table)


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file. Raises ValueError with a hint, to which the caller adds the path."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise ValueError("it is over the limit of 1 MiB; check that this is the right file")
        text = content.decode("utf-8-sig")
        table = tomli.loads(text, parse_float=TypedFloat)
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
    except tomli.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}; {_hint(error)}") from None
    # TOML takes an unquoted 10:30 for a time of day, which would pass for 10:30:00.
    for key, clock in re.findall(r"\b(\w+) *= *((?:[01]\d|2[0-3]):[0-5]\d)(?![:\d])", text):
        if f"{key!r}: {time.fromisoformat(clock)!r}" in repr(table):
            try:
                parse_duration(clock)
            except ValueError as error:
                raise ValueError(f"{key}: {error}, in quotes") from None
    return table


def _hint(error: tomli.TOMLDecodeError) -> str:
    # Text pasted from a page brings spaces and quotes that look like the plain ones.
    character = error.doc[error.pos : error.pos + 1]
    if character.isascii():
        line = error.doc.split("\n")[error.lineno - 1]
        # The value is not shown, since it may be a secret.
        if re.search(r"[=\[,]\s*[\w/~$.-][^\"']*$", line[: error.colno]) and "=" in line:
            return 'correct that line, and quote any text, as in memory = "4GB" or queue = "all.q"'
        return "correct that line"
    name = unicodedata.name(character, "invisible character").lower()
    return f"replace the {name} (U+{ord(character):04X}) there with plain ASCII"


def dotted_name_hint(where: Sequence[object], key: str) -> str:
    """Returns advice for a table that may be the end of a name such as all.q. Else it is empty."""
    if len(where) < 2 or where[-2] not in ("clusters", "queues", "workers"):
        return ""
    parent = ".".join(f'"{part}"' if "." in str(part) else str(part) for part in where[:-1])
    return f' (if the name is {where[-1]}.{key}, quote it: [{parent}."{where[-1]}.{key}"])'


def check_table(model: type[TableT], table: object, *where: str, **context: object) -> TableT:
    """Validates the table at `where` in its file. Raises ValueError naming each wrong key."""
    try:
        return model.model_validate(table, context=context)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            key = ".".join(str(part) for part in (*where, *problem["loc"]) if part != "[key]")
            cause = problem["msg"].removeprefix("Value error, ")
            if problem["type"] == "missing":
                cause = "this key is missing; add it"
            elif problem["type"] in ("model_type", "dict_type"):
                cause = f"this should be a table; write it as [{key}]"
            elif isinstance(unknown := problem.get("ctx", {}).get("error"), _UnknownTableError):
                cause += dotted_name_hint((*where, *problem["loc"]), unknown.key)
            problems.append(f"{key}: {cause}" if key else cause)
        raise ValueError("\n".join(problems)) from None
