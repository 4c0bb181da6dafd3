"""Checks callers' arguments and turns them into proto fields, before any call is made."""

import contextlib
import enum
import math
import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

from google.protobuf.duration_pb2 import Duration

from watchbill._errors import InvalidArgumentError
from watchbill._results import Word
from watchbill._shared.addresses import parse_address
from watchbill._shared.long_jobs import parse_restart_on, parse_warn
from watchbill._shared.placeholders import parse_ready_check
from watchbill._shared.values import parse_duration, parse_name, parse_walltime, suggest

Seconds = float | str | timedelta
PathText = str | os.PathLike[str]
ValueT = TypeVar("ValueT")
WordT = TypeVar("WordT", bound=Word)

_LARGEST_INT32 = 2**31 - 1


def checked(argument: str, parse: Callable[[Any], ValueT], value: object) -> ValueT:
    """Parses a value, or raises InvalidArgumentError with the argument's name."""
    try:
        return parse(value)
    except ValueError as error:
        raise InvalidArgumentError(f"{argument}: {error}") from None


def optional(argument: str, parse: Callable[[Any], ValueT], value: object) -> ValueT | None:
    return None if value is None or value == "" else checked(argument, parse, value)


def table(given: Mapping[Any, Any], parsers: Mapping[str, Callable[[Any], Any]]) -> dict[str, Any]:
    """Parses each value that is not None by its key's parser, and refuses any other key."""
    fields = {}
    for key, item in given.items():
        if key not in parsers:
            raise ValueError(f"unknown key {key!r}; {suggest(str(key), parsers)}")
        if item is not None:
            fields[key] = checked(key, parsers[key], item)
    return fields


def text(value: object) -> str:
    # The value is not shown, since it may be a secret.
    if not isinstance(value, str):
        raise ValueError(f"got {type(value).__name__}; give a str")
    if "\0" in value or value.encode(errors="replace").decode() != value:
        raise ValueError("it holds a NUL or bytes that are not UTF-8; give plain text")
    return value


def trimmed(value: object) -> str:
    return text(value).strip()


def name(value: object) -> str:
    return parse_name(text(value))


def address(value: object) -> str:
    return str(parse_address(text(value)))


def ready_check(value: object) -> str:
    return parse_ready_check(text(value))


def path(value: object) -> str:
    return text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def file_path(value: object) -> str:
    written = path(value).strip()
    if written and os.path.basename(written) in ("", ".", ".."):
        example = os.path.join(written[:100], "{wb:node_id}.log")
        raise ValueError(f"{written[:100]!r} is a folder; name a file, such as {example!r}")
    return written


def seconds(value: Any) -> float:
    if isinstance(value, timedelta):
        value = value.total_seconds()
    # As text, a float may have an exponent, which is no duration.
    is_small = isinstance(value, float) and 0 < value < 1
    return float(value) if is_small else parse_duration(value)


def timeout(value: Any) -> float:
    """Parses seconds, and also allows 0 and infinity."""
    return float(value) if value in (0, math.inf) else seconds(value)


def duration(value: object) -> Duration:
    whole, nanos = divmod(max(1, round(seconds(value) * 1e9)), 10**9)
    return Duration(seconds=whole, nanos=nanos)


def walltime(value: object) -> Duration:
    return duration(parse_walltime(value) if isinstance(value, str) else value)


def whole_number(least: int, most: int = _LARGEST_INT32) -> Callable[[Any], int]:
    def parse(value: Any) -> int:
        with contextlib.suppress(TypeError, ValueError):
            number = int(value) if isinstance(value, str) else operator.index(value)
            if least <= number <= most and not isinstance(value, bool):
                return number
        raise ValueError(f"{value!r} will not do; give a whole number from {least} to {most}")

    return parse


def word(kind: type[WordT]) -> Callable[[object], WordT]:
    """Returns a parser of an enum, which takes text in any case or any enum's member by name."""
    choices = {member.value: member for member in kind if member.name != "UNSPECIFIED"}

    def parse(value: object) -> WordT:
        given = (value.name if isinstance(value, enum.Enum) else str(value)).strip().lower()
        if given not in choices:
            raise ValueError(f"{given!r} is not known; {suggest(given, choices)}")
        return choices[given]

    return parse


def text_map(value: object) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ValueError(f"got {type(value).__name__}; give a dict of str to str")
    return {checked("a key", text, key): checked(key, path, item) for key, item in value.items()}


def scalar_map(value: object) -> dict[str, str]:
    """Parses a dict whose values are text or numbers into a dict of text."""
    if isinstance(value, Mapping):
        value = {key: _number_as_text(item) for key, item in value.items()}
    return text_map(value)


def ranks(value: object) -> list[int]:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise ValueError(f"got {type(value).__name__}; give a list of ranks, such as [0, 1]")
    if not (numbers := sorted(set(map(whole_number(0), value)))):
        raise ValueError("it names no rank; give at least one, or None for all")
    return numbers


def _number_as_text(value: object) -> object:
    return str(value) if type(value) in (int, float) else value


def boolean(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{value!r} will not do; give true or false")
    return value


def warning(value: object) -> str:
    return str(parse_warn(text(value)))


def restart_causes(value: object) -> list[str]:
    given = [value] if isinstance(value, str) else value
    if not isinstance(given, Iterable):
        raise ValueError(f"got {type(value).__name__}; give a list of causes, such as walltime")
    return parse_restart_on(map(text, given))


def host_names(value: object) -> list[str]:
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, Iterable):
        raise ValueError(f"got {type(value).__name__}; give a list of host names")
    return [host for host in map(trimmed, names) if host]


def variable_names(value: object) -> list[str]:
    given = value.split(",") if isinstance(value, str) else value
    if isinstance(given, bytes | Mapping) or not isinstance(given, Iterable):
        raise ValueError(f"got {type(value).__name__}; give a list of variables' names")
    names = sorted(set(map(trimmed, given)) - {""})
    # What is no name is not shown, since it may be a secret.
    if not all(re.fullmatch(r"[A-Za-z_][\w.]*", one) for one in names):
        raise ValueError("give only names, such as HF_TOKEN; a value goes in env")
    return names


def shell_lines(value: object) -> list[str]:
    lines = [value] if isinstance(value, str) else value
    if isinstance(lines, bytes | Mapping | set) or not isinstance(lines, Iterable):
        raise ValueError(f"got {type(value).__name__}; give a list of shell lines")
    return [line.replace("\r\n", "\n") for line in map(trimmed, lines) if line]


def command(value: object) -> list[str]:
    if isinstance(value, str | bytes | Mapping | set) or not isinstance(value, Iterable):
        raise ValueError(
            f"got one {type(value).__name__}; give a list of the program and its arguments, "
            "such as ['python3', 'worker.py'], or ['sh', '-c', LINE] for a shell line"
        )
    words = [path(_number_as_text(item)) for item in value]
    if not words or not words[0].strip():
        raise ValueError("it names no program; give one, or None to use the template's")
    return words
