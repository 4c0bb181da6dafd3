"""Reads a TOML file into a pydantic model, with errors that name the key and give a hint."""

import unicodedata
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

from watchbill._shared.values import parse_amount, parse_duration, parse_memory, parse_name, suggest

Name = Annotated[str, AfterValidator(parse_name)]
Amount = Annotated[float, BeforeValidator(parse_amount)]
Memory = Annotated[int, BeforeValidator(parse_memory)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]

_LARGEST_FILE = 2**20


class TypedFloat(float):
    """A float that keeps its spelling, since 3.10 taken as text must not become "3.1"."""

    def __init__(self, as_typed: str) -> None:
        self.as_typed = as_typed


class Table(BaseModel):
    """A TOML table in which an unknown key is an error."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}; {suggest(key, cls.model_fields)}")
        return table


TableT = TypeVar("TableT", bound=Table)


def read_toml(path: Path) -> dict[str, Any]:
    """Reads a TOML file. Raises ValueError with a hint, to which the caller adds the path."""
    try:
        with path.open("rb") as file:
            content = file.read(_LARGEST_FILE + 1)
        if len(content) > _LARGEST_FILE:
            raise ValueError("it is over the limit of 1 MiB; check that this is the right file")
        return tomli.loads(content.decode("utf-8-sig"), parse_float=TypedFloat)
    except OSError as error:
        raise ValueError(f"cannot read it: {error.strerror}; check the path") from None
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text; save it as UTF-8") from None
    except tomli.TOMLDecodeError as error:
        raise ValueError(f"it is not valid TOML: {error}; {_hint(error)}") from None


def _hint(error: tomli.TOMLDecodeError) -> str:
    # Text pasted from a page brings spaces and quotes that look like the plain ones.
    character = error.doc[error.pos : error.pos + 1]
    if character.isascii():
        return "correct that line"
    name = unicodedata.name(character, "invisible character").lower()
    return f"replace the {name} (U+{ord(character):04X}) there with plain ASCII"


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
            problems.append(f"{key}: {cause}" if key else cause)
        raise ValueError("\n".join(problems)) from None
