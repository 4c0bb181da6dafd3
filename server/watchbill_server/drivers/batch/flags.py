"""What a scheduler's flags mean for a job, whichever way they are spelt. Nothing here does I/O."""

import functools
import re
import shlex
from collections.abc import Iterable
from typing import NamedTuple

RESERVED = "reserved"
"""The kind of a flag that would hide a job from the driver, or make it several."""
FOR_QUEUES = "for queues"
"""The kind of a flag that a queue may have and a request may not."""
WHOLE_HOST = "whole host"
OUTPUT = "output"


class Flag(NamedTuple):
    words: tuple[str, ...]
    """As written, with its value."""
    name: str
    """In full."""
    value: str = ""
    kind: str = ""
    """The name of the directive that it bears on, or one of the kinds above. Empty for the rest."""
    replaces: bool = False
    """It takes that directive's place."""
    amount: tuple[str, float] | None = None
    """How much it asks for, in the terms of a placeholder."""


def without_prefix(directive: str) -> str:
    return re.sub(r"^\s*#(SBATCH|PBS|\$)", "", directive).strip()


def without_comment(line: str) -> str:
    return re.sub(r"""("[^"]*"|'[^']*')|\s+#.*""", r"\1", line)


@functools.lru_cache(256)  # Each job has much the same lines, and each is read several times.
def words_of(line: str) -> tuple[str, ...]:
    """Splits a directive. Raises ValueError if a quote is not closed."""
    return tuple(shlex.split(without_comment(line)))


def by_flag(words: Iterable[str]) -> list[tuple[str, ...]]:
    """Groups words, so that each one that starts with a hyphen starts a group."""
    groups: list[tuple[str, ...]] = []
    for word in words:
        if word.startswith("-") or not groups:
            groups.append(())
        groups[-1] += (word,)
    return groups


def words_in(flags: Iterable[Flag]) -> list[str]:
    return [word for flag in flags for word in flag.words]
