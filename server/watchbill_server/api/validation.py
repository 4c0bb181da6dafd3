"""Validates callers' arguments. Each error names the field and gives a hint."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message

from watchbill._convert.template_fields import FIELDS
from watchbill._shared.addresses import parse_address
from watchbill._shared.values import parse_name, suggest
from watchbill.v1.app_pb2 import Template
from watchbill_server import limits
from watchbill_server.access.credentials import Caller
from watchbill_server.errors import Reason, ServiceError

T = TypeVar("T")
V = TypeVar("V")

_LONGEST_DURATION = 100 * 365 * 86400


def invalid(field: str, problem: str) -> ServiceError:
    stop = "" if problem.endswith("?") else "."
    return ServiceError(Reason.INVALID_ARGUMENT, f"{field}: {problem}{stop}")


def within(field: str, amount: float, limit: int, unit: str) -> None:
    if amount > limit:
        raise ServiceError(
            Reason.LIMIT_EXCEEDED,
            f"{field}: {amount:.15g} {unit} is over the limit of {limit}. Use less.",
        )


def parsed(field: str, parse: Callable[[V], T], value: V) -> T:
    try:
        return parse(value)
    except ValueError as error:
        raise invalid(field, str(error)) from None


def name(field: str, text: str, *, optional: bool = False) -> str:
    return "" if optional and not text else parsed(field, parse_name, text)


def app(text: str, caller: Caller, *, optional: bool = False, field: str = "app") -> str:
    """Validates an app's name. If it is optional and empty, returns the caller's own app."""
    checked = name(field, text, optional=optional) or caller.app
    caller.require_app(checked)
    return checked


def address(field: str, text: str) -> str:
    checked = parsed(field, parse_address, text)
    if checked.is_wildcard:
        raise invalid(field, f"nobody can dial {checked}; give the address that others should use")
    return str(checked)


def node_name(text: str, app_name: str) -> str:
    if ":" not in text:
        return name("node", text)
    if not app_name:
        raise invalid("app", "a node is named by its address, so name its app too")
    return str(parsed("node", parse_address, text))


def identifier(field: str, text: str) -> str:
    """Validates an id that the caller chose. It may be empty."""
    within(field, len(text.encode()), limits.REQUEST_ID_BYTES, "bytes")
    if not text.isprintable():
        raise invalid(field, "it has control characters; use printable text, such as a UUID")
    return text


def one_of(field: str, value: T, allowed: Iterable[T]) -> T:
    if value not in allowed:
        raise invalid(field, f"{value} is not one of its values; see the protos for those")
    return value


def word(field: str, text: str, meanings: Mapping[str, T]) -> T:
    """Returns the meaning of one of a few words, in any case."""
    if (given := text.lower()[:100]) not in meanings:
        raise invalid(field, f"{given!r} is none; {suggest(given, meanings)}")
    return meanings[given]


def duration(message: Any, field: str, *, least: float = 0.001, most: float = 0) -> float | None:
    if not message.HasField(field):
        return None
    value = getattr(message, field)
    seconds: float = value.seconds + value.nanos / 1e9
    most = most or _LONGEST_DURATION
    if not least <= seconds <= most:
        raise invalid(
            field, f"{seconds:g} s is out of range; give {least:g} to {most:g} s, or leave it unset"
        )
    if not 0 <= value.nanos < 1e9:
        raise invalid(field, f"nanos is {value.nanos}; give 0 to 999999999, the rest as seconds")
    return seconds


def labels(given: Mapping[str, str], field: str = "labels") -> dict[str, str]:
    within(field, len(given), limits.LABELS, "labels")
    within(field, size_of([*given, *given.values()]), limits.LABEL_BYTES, "bytes")
    return dict(given)


def template(source: Any, where: str = "") -> Template:
    """Builds a validated Template, with no count, from any message that has its fields."""
    checked = Template(
        **{
            field.name: _template_field(source, field.name, where + field.name)
            for field, _ in source.ListFields()
            if field.name in Template.DESCRIPTOR.fields_by_name and field.name != "count"
        }
    )
    labels(checked.labels, f"{where}labels")
    within(f"{where}queue", len(checked.queue), 127, "characters")
    if checked.command and not checked.command[0].strip():
        raise invalid(f"{where}command", "its first word is empty; put the program there")
    for name in ("env", "caller_env"):
        for variable in getattr(checked, name):
            if not re.fullmatch(r"[^=]+", variable):
                raise invalid(where + name, f"{variable[:100]!r} cannot name a variable; rename it")
    if missing := sorted(set(checked.pass_env) - set(checked.caller_env)):
        raise invalid(
            f"{where}pass_env", f"{missing[0][:100]!r} has no value; put it in caller_env"
        )
    if not checked.export_env and set(checked.caller_env) - set(checked.pass_env):
        raise invalid(f"{where}caller_env", "name each variable in pass_env, or set export_env")
    return checked


def _template_field(source: Any, name: str, label: str) -> Any:
    """Checks one field by its row of the table, and returns the value to store."""
    field, value = FIELDS[name], getattr(source, name)
    if isinstance(value, Duration):
        seconds = duration(source, name) or 0
        if field.limit:
            within(label, seconds, *field.limit)
        return value
    if isinstance(value, Message):
        return parsed(label, field.parse, value)
    if isinstance(value, str | int | float):
        value = parsed(label, field.parse, value)
        amount, strings = value, [value] if isinstance(value, str) else []
    elif isinstance(value, Mapping):
        amount, strings = len(value), [*value, *map(os.fsdecode, value.values())]
    else:
        value = [string.strip() for string in value] if field.printable else value
        amount, strings = len(value), value
    if field.limit:
        within(label, amount, *field.limit)
    within(label, size_of(strings), field.max_bytes, "bytes")
    if any("\0" in string for string in strings):
        raise invalid(label, "no program can be given a NUL character; remove it")
    if field.printable and not all(string.isprintable() for string in strings):
        raise invalid(label, "it has a line break or a control character; remove it")
    return value


def kept_count(field: str, count: int) -> int:
    if count < 0:
        raise invalid(field, f"{count} is negative; give 0 or more")
    within(field, count, limits.NODES_PER_REQUEST, "nodes")
    return count


def size_of(strings: Iterable[str]) -> int:
    return sum(len(string.encode(errors="surrogateescape")) + 1 for string in strings)
