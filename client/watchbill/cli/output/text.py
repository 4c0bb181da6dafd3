"""Writes results to standard output and remarks to standard error.

Any text may be a user's, so none is read as markup and no terminal escape gets through.
"""

import contextlib
import dataclasses
import enum
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone

import click

STATE_COLOURS = {
    "pending": "yellow",
    "submitted": "yellow",
    "starting": "yellow",
    "ready": "green",
    "stopping": "yellow",
    "failed": "red",
}
_NARROWEST_WRAPPED_COLUMN = 24


def printable(text: str, keep: str = "\n\t") -> str:
    """Drops colour codes, and spells out other control characters but for those in `keep`."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character in keep else ascii(character)[1:-1]
        for character in click.unstyle(text).replace("\r\n", "\n")
    )


def show(text: str) -> None:
    print(printable(text), flush=True)


def remark(text: str) -> None:
    with remarking():
        print(printable(text), file=sys.stderr, flush=True)


@contextlib.contextmanager
def remarking() -> Iterator[None]:
    """Discards standard error once a write fails, so that a lost terminal stops no clean-up."""
    try:
        yield
    except OSError:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def format_time(time: datetime | None) -> str:
    return time.astimezone().strftime("%Y-%m-%d %H:%M:%S %Z") if time else ""


def format_age(time: datetime | None) -> str:
    if time is None:
        return ""
    seconds = max(0, int((datetime.now(timezone.utc) - time).total_seconds()))
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length}{unit}"
    return f"{seconds}s"


def show_json(*results: object) -> None:
    for result in results:
        print(json.dumps(result, default=_json_value), flush=True)


def _json_value(value: object) -> object:
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime):
        return value.astimezone(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    if isinstance(value, timedelta):
        return value.total_seconds()
    raise TypeError(f"{type(value).__name__} has no JSON form")


def show_fields(fields: Mapping[str, object]) -> None:
    """Prints each `name: value` that is not empty. A value's further lines are indented."""
    width = max(map(len, fields)) + 2
    for name, value in fields.items():
        if value is not None and value != "":
            text = printable(str(value), keep="\n").replace("\n", "\n" + " " * width)
            show(f"{name + ':':{width}}{text}")


def show_table(
    headings: Sequence[str], rows: Sequence[Sequence[object]], *, dispensable: str = ""
) -> None:
    """Prints a table, and never cuts a cell short.

    On a narrow terminal the `dispensable` column is left out, and the last one wraps.
    """
    lines = [headings, *([printable(str(cell), keep="") or "-" for cell in row] for row in rows)]
    columns = list(zip(*lines, strict=True))
    if sys.stdout.isatty():
        if not _fits(columns):
            columns = [column for column in columns if column[0] != dispensable]
        if _fits(columns):
            _show_terminal_table(columns)
            return
    # Importing rich and laying out cells in it would take most of a script's `ls`.
    widths = [max(map(len, column)) for column in columns]
    for line in zip(*columns, strict=True):
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    sys.stdout.flush()


def _fits(columns: Sequence[Sequence[str]]) -> bool:
    *widths, last = (max(map(len, column)) for column in columns)
    needed = sum(width + 2 for width in widths) + min(last, _NARROWEST_WRAPPED_COLUMN)
    return needed <= shutil.get_terminal_size().columns


def _show_terminal_table(columns: Sequence[Sequence[str]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    headings, *rows = zip(*columns, strict=True)
    unwrapped = [Column(heading, no_wrap=True) for heading in headings[:-1]]
    table = Table(*unwrapped, Column(headings[-1], overflow="fold"), box=None, pad_edge=False)
    for row in rows:
        table.add_row(
            *(
                Text(cell, style=STATE_COLOURS.get(cell, "") if heading == "STATE" else "")
                for heading, cell in zip(headings, row, strict=True)
            )
        )
    width, height = shutil.get_terminal_size()
    Console(width=width, height=height).print(table)
