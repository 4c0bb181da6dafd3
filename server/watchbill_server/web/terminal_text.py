"""Turns a command's output into the lines that a terminal would leave, with colours. No I/O."""

import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, NamedTuple

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# pyte would draw these: control strings, such as images, and colours that are given with colons.
_STRING = re.compile(r"\x1b[PX^_].*?(?:\x1b\\|$)")
_STYLE = re.compile(r"\x1b\[[0-9;:]*m")


class Span(NamedTuple):
    text: str
    colour: str = "default"
    """A name such as "red" or "brightred", or six hex digits."""
    bold: bool = False


def lines(data: bytes, start: int = 0) -> Iterator[tuple[int, list[Span]]]:
    """Yields each line with its offset, given that of `data`."""
    terminal = None
    for raw in data.removesuffix(b"\n").split(b"\n") if data else ():
        text = raw.decode(errors="replace")
        if terminal or _CONTROL.search(text):
            terminal = terminal or _Terminal()
            yield start, terminal.show(text)
        else:
            yield start, [Span(text)]
        start += len(raw) + 1


def text_of(spans: list[Span]) -> str:
    return "".join(span.text for span in spans)


def last_line(output: str) -> str:
    """Returns the last line that shows anything."""
    shown = (text_of(spans).rstrip() for _, spans in lines(output.encode()))
    return next(filter(None, reversed(list(shown))), "")


class _Terminal:
    """One line of any length, which takes pyte's events. Moves to other lines are ignored."""

    def __init__(self) -> None:
        import pyte  # Most services never show such output.

        self._pen = pyte.Screen(1, 1)
        self._stream: Any = pyte.Stream(strict=False)
        self._cells: list[Span] = []
        self._column = 0

    def show(self, text: str) -> list[Span]:
        self._cells, self._column = [], 0
        # A new parser, so that an unfinished sequence hides no later line.
        self._stream.listener = None
        self._stream.attach(self)
        text = _STYLE.sub(lambda style: re.sub(":+", ";", style[0]), _STRING.sub("", text))
        try:
            self._stream.feed(text)
        except ValueError:  # pyte takes "²" in a sequence for a digit.
            self.draw("\ufffd")
        runs = groupby(self._cells, key=lambda cell: cell[1:])
        return [Span(text_of(list(cells)), *style) for style, cells in runs]

    def draw(self, text: str) -> None:
        text, pen = _CONTROL.sub("", text), self._pen.cursor.attrs
        end = self._column + len(text)
        self._cells[self._column : end] = [Span(one, pen.fg, pen.bold) for one in text]
        self._column = end

    def tab(self) -> None:
        self.draw("\t")

    def backspace(self) -> None:
        self.cursor_back()

    def carriage_return(self) -> None:
        self._column = 0

    def cursor_back(self, count: int = 1, *_: int, **__: bool) -> None:
        self._column = max(0, self._column - (count or 1))

    def cursor_to_column(self, column: int = 1, *_: int, **__: bool) -> None:
        self._column = min(max(0, column - 1), len(self._cells))

    def erase_in_line(self, how: int = 0, *_: int, **__: bool) -> None:
        if how != 1:
            del self._cells[self._column :]
        if how:
            self._cells[: self._column] = [Span(" ")] * self._column

    def select_graphic_rendition(self, *codes: int, private: bool = False) -> None:
        if not private:
            self._pen.select_graphic_rendition(*codes)

    def __getattr__(self, _: str) -> Callable[..., None]:
        return lambda *_, **__: None
