"""Prints the output of several ranks on one stream, each line prefixed with its rank."""

import sys
from collections.abc import Iterable
from itertools import groupby

import click

from watchbill.cli.output.text import printable, show

# A line without an end is broken here, so that it neither hides nor fills memory.
_LONGEST_LINE = 2**20


class RankLines:
    """Prints whole lines by rank: raw to a pipe or file, and with controls escaped on a tty."""

    def __init__(self, size: int) -> None:
        self._width = len(str(size - 1))
        self._unfinished: dict[int, bytes] = {}

    def write(self, rank: int, data: bytes) -> None:
        *lines, rest = (self._unfinished.pop(rank, b"") + data).split(b"\n")
        self._show(rank, lines)
        self._unfinished[rank] = rest
        if len(rest) >= _LONGEST_LINE:
            self.end(rank)

    def end(self, rank: int) -> None:
        if rest := self._unfinished.pop(rank, b""):
            self._show(rank, [rest])

    def __enter__(self) -> "RankLines":
        return self

    def __exit__(self, *exception: object) -> None:
        for rank in sorted(self._unfinished):
            self.end(rank)

    def _show(self, rank: int, lines: list[bytes]) -> None:
        label = f"[{rank:{self._width}}] ".encode()
        labelled = b"".join(label + line + b"\n" for line in lines)
        if not sys.stdout.isatty():
            click.echo(labelled, nl=False)
        elif labelled:
            show(printable(labelled.decode(errors="backslashreplace")).removesuffix("\n"))


def name_ranks(ranks: Iterable[int]) -> str:
    """Formats ranks as `rank 3`, or `ranks 0-2, 5`."""
    ordered, spans = sorted(ranks), []
    for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        first, *rest = (rank for _, rank in run)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return f"rank{'s' * (len(ordered) > 1)} {', '.join(spans)}"
