"""Parses and formats values as people type them. A parser raises ValueError with a hint.

| value | write it as | notes |
| --- | --- | --- |
| Size | `512MiB`, `4GB`, `4G` | `4GB` is decimal. `4GiB` and `4G` are binary. |
| CPUs | `2`, `0.5`, `500m` | `500m` is 0.5, as in Kubernetes. |
| Duration | `30s`, `90m`, `1h30m`, `01:30:00` | A bare number is seconds. `1:30` is refused. |
| With days | `1-12`, `1-12:00`, `1-12:00:00` | Days and hours first, as in Slurm. |
| Name | `demo`, `all.q` | 1 to 63 letters, digits, `.`, `_` and `-`. |

A walltime that is a bare number gets a warning, since Slurm would read it as minutes. A walltime of
`UNLIMITED` is the queue's `max_walltime`. If the queue has none, the scheduler decides.
"""

import difflib
import functools
import logging
import math
import re
from collections.abc import Iterable
from typing import Any

import humanfriendly
import pytimeparse2

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_SIZE = re.compile(
    r"(?P<number>[0-9]{0,20}\.?[0-9]{1,20})\s*(?P<unit>[kmgtp]i?b?|b|bytes?|)", re.IGNORECASE
)
_SMALLEST_MEMORY = 2**20
_LARGEST_MEMORY = 2**60
_LONGEST_SECONDS = 100 * 365 * 86400
_DAYS_AND_CLOCK = re.compile(r"(\d{1,9})-(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?")
_CLOCK = re.compile(r"(\d{1,9}):(\d{1,9})(?::(\d{1,9}))?")

UNLIMITED = _LONGEST_SECONDS
"""The walltime that stands for Slurm's UNLIMITED."""

log = logging.getLogger("watchbill.values")


def parse_name(text: str) -> str:
    name = text.strip()
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{text[:100]!r} is not a name; use 1 to 63 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    return name


def parse_amount(value: str | float) -> float:
    """Parses a number above 0, such as a count of CPUs. `500m` is 0.5, as in Kubernetes."""
    thousandths = re.fullmatch(r"\s*(\d+)m\s*", str(value))
    try:
        amount = float(thousandths[1]) / 1000 if thousandths else float(value)
    except (TypeError, ValueError):
        amount = math.nan
    if isinstance(value, bool) or not 0 < amount < math.inf:
        raise ValueError(f"{value!r} is not an amount; give a number above 0, such as 1 or 0.5")
    return amount


def parse_memory(value: str | float) -> int:
    """Parses bytes. `4GB` is decimal; `4GiB` is binary, and so is `4G`, as in Slurm and Docker."""
    match = _SIZE.fullmatch(str(value).strip())
    if match is None:
        raise ValueError(f"{value!r} is not a size; write one above 0, such as 512MiB or 4GB")
    unit = match["unit"].lower()
    if re.fullmatch("[kmgtp]i?", unit):
        unit = f"{unit[0]}ib"
    size: int = humanfriendly.parse_size(f"{float(match['number']):f} {unit}")
    if size < _SMALLEST_MEMORY:
        raise ValueError(
            f"{value!r} is {size} bytes, less than the least of 1 MiB; "
            "give a size with its unit, such as 512MiB or 4GB"
        )
    if size > _LARGEST_MEMORY:
        raise ValueError(f"{value!r} is more than any machine has; write a size such as 4GiB")
    return size


def parse_duration(value: str | float) -> float:
    """Parses seconds, from a number or from `90m`, `1h30m`, `01:30:00` or `2-12[:00[:00]]`."""
    text = str(value).strip()
    seconds: Any
    if dated := _DAYS_AND_CLOCK.fullmatch(text):
        seconds = _in_seconds(*dated.groups("0"))
    elif clock := _CLOCK.fullmatch(text):
        seconds = _in_seconds("0", *clock.groups("0"))
        if clock[3] is None and 0 < seconds <= _LONGEST_SECONDS:
            first, second = int(clock[1]), int(clock[2])
            raise ValueError(
                f"{value!r} could be minutes:seconds or hours:minutes; "
                f"write {first}m{second}s or {first}h{second}m"
            )
    else:
        seconds = pytimeparse2.parse(text)
    if seconds is None or not 0 < seconds <= _LONGEST_SECONDS:
        raise ValueError(
            f"{value!r} is not a duration; write one above 0 and under 100 years, "
            "such as 30s, 90m or 01:30:00"
        )
    return float(seconds)


def _in_seconds(days: str, hours: str, minutes: str, seconds: str) -> float:
    return ((int(days) * 24 + int(hours)) * 60 + int(minutes)) * 60 + int(seconds)


def is_unlimited(value: object) -> bool:
    return str(value).strip().lower() in ("unlimited", "infinite")


def parse_walltime(value: str | float) -> float:
    """Parses a duration or UNLIMITED, and warns of a bare number, which Slurm reads otherwise."""
    if is_unlimited(value):
        return UNLIMITED
    seconds, text = parse_duration(value), str(value).strip()
    if text.isdecimal():
        _warn_once(
            f"a walltime of {text} is {format_duration(seconds)}, though Slurm would read it as "
            f"minutes; write {text}s" + f" or {text}m" * (seconds * 60 <= _LONGEST_SECONDS)
        )
    return seconds


@functools.lru_cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


def format_memory(size: float) -> str:
    return str(humanfriendly.format_size(size, binary=True))


def format_duration(seconds: float) -> str:
    return str(humanfriendly.format_timespan(seconds))


def suggest(word: str, choices: Iterable[str]) -> str:
    """Returns a hint for an unknown word: the nearest choice, or else some of the choices."""
    known = sorted(choices)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(known[:30])}" if known else "there are none"
