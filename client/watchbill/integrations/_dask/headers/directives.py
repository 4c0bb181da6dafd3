"""Reads a header's directives, for any scheduler."""

import dataclasses
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from watchbill._convert.arguments import checked
from watchbill.integrations._dask.jobqueue_command import texts

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")


class Directive(NamedTuple):
    flag: str
    value: str
    text: str
    argument: str
    """The one that gave it."""


@dataclasses.dataclass
class Header:
    options: dict[str, Any]
    name: str
    partition: str


class Directives:
    """A header's directives. Those that are not taken go to the scheduler."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        own: list[tuple[str, str]],
        parse: Callable[[str, str], Iterator[Directive]],
        prefix: str,
    ) -> None:
        skips = texts(settings, "job_directives_skip")
        self.all: list[Directive] = []
        self.skipped: list[Directive] = []
        for argument, line in own:
            is_skipped = any(skip in f"{prefix} {line}" for skip in skips)
            (self.skipped if is_skipped else self.all).extend(parse(argument, line))
        own_count = len(self.all)
        for line in texts(settings, "job_extra_directives"):
            self.all += parse("job_extra_directives", line.strip().removeprefix(prefix))
        for line in "\n".join(texts(settings, "job_script_prologue")).splitlines():
            if line.startswith(prefix):
                self.all += parse("job_script_prologue", line.removeprefix(prefix))
            elif prefix != "#$" and re.match(r"\s*[^#\s]", line):
                break  # Only Grid Engine reads further than the first command.
        # What names none of these lines may name one that only we write. An added one always stays.
        known = [f"{prefix} {line}" for _, line in own]
        known += [f"{one.text} {one.flag}={one.value}" for one in self.all[own_count:]]
        self.other_skips = [skip for skip in skips if not any(skip in line for line in known)]

    def take(self, flag: str, parse: Callable[[str], Any] = str, only: str = ".*") -> Any:
        """Removes a flag's directives and parses the last, which stays unless it matches `only`."""
        if not (found := [one for one in self.all if one.flag == flag]):
            return None
        self.all = [one for one in self.all if one.flag != flag]
        if re.fullmatch(only, (last := found[-1]).value):
            return checked(last.argument, parse, last.value)
        self.all.append(last)
        return None

    def absent(self) -> set[str]:
        """Returns the flags that were skipped, and not given again."""
        return {one.flag for one in self.skipped} - {one.flag for one in self.all}


def to_header(
    found: Directives, options: dict[str, Any], skips: list[str], name: str, partition: str
) -> Header:
    options["directives"] = [one.text for one in found.all]
    options["skip_directives"] = [*skips, *found.other_skips]
    given = {key: value for key, value in options.items() if value not in (None, [], {})}
    return Header(given, name, partition)


def own_lines(own: list[tuple[str, str, Any]]) -> list[tuple[str, str]]:
    return [(name, f"{flag}{value}") for name, flag, value in own if value not in (None, "")]


def split_line(argument: str, line: str) -> Iterator[tuple[list[str], str]]:
    """Yields each option on a line, as its words without quotes and as its text."""
    groups: list[list[str]] = []
    for word in _WORD.findall(line):
        if word.startswith("#"):
            break
        if not groups or re.match(r"-\D", word):
            groups.append([])
        groups[-1].append(word)
    for text in map(" ".join, groups):
        yield checked(argument, shlex.split, text), text


def parse_qsub(argument: str, line: str) -> Iterator[Directive]:
    """A resource's name counts as its flag."""
    for (flag, *rest), text in split_line(argument, line):
        if flag != "-l":
            yield Directive(flag, " ".join(rest), text, argument)
            continue
        for resource in filter(None, ",".join(rest).split(",")):
            name, _, value = resource.partition("=")
            yield Directive(name, value, f"-l {resource}", argument)
