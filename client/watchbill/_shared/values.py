"""Parses and formats names, sizes and durations as people type them.

Each parser raises ValueError with the value and a hint. Its caller adds the field's name.
"""

import difflib
import math
import re
from collections.abc import Iterable

import humanfriendly
import pytimeparse2

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
_SIZE = re.compile(
    r"(?P<number>[0-9]{0,20}\.?[0-9]{1,20})\s*(?P<unit>[kmgtp]i?b?|b|bytes?|)", re.IGNORECASE
)
_SMALLEST_MEMORY = 2**20
_LARGEST_MEMORY = 2**60
_LONGEST_SECONDS = 100 * 365 * 86400


def parse_name(text: str) -> str:
    name = text.strip()
    if not _NAME.fullmatch(name):
        raise ValueError(
            f"{text[:100]!r} is not a name; use 1 to 63 letters, digits, '.', '_' and '-', "
            "starting with a letter or digit"
        )
    return name


def parse_amount(value: str | float) -> float:
    """Parses a finite number above zero, such as a count of CPUs."""
    try:
        amount = float(value)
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
    """Parses seconds, from a number or from `90m`, `1h30m`, `01:30:00` or `2-12:00:00`."""
    text = str(value).strip()
    if re.fullmatch(r"\d+:\d+", text):
        raise ValueError(
            f"{value!r} could be minutes:seconds or hours:minutes; write 00:{text} or {text}:00"
        )
    text = re.sub(r"^(\d+)-(?=\d+:\d+:\d+$)", r"\1:", text)
    seconds = pytimeparse2.parse(text)
    if seconds is None or not 0 < seconds <= _LONGEST_SECONDS:
        raise ValueError(
            f"{value!r} is not a duration; write one above 0 and under 100 years, "
            "such as 30s, 90m or 01:30:00"
        )
    return float(seconds)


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
