"""Parses `warn` and `restart_on` as people type them. Each parser raises ValueError with a hint."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from watchbill._shared.values import parse_duration, suggest

RESTART_ON = ("walltime", "preempted", "host_failed", "failed")
# By Linux's numbers, which Slurm takes too. The caller may be on another system.
_SIGNALS = {
    "1": "HUP",
    "2": "INT",
    "3": "QUIT",
    "10": "USR1",
    "12": "USR2",
    "14": "ALRM",
    "15": "TERM",
    "18": "CONT",
    "23": "URG",
    "24": "XCPU",
    "28": "WINCH",
}


class Warn(NamedTuple):
    signal: str
    """Its name without SIG."""
    seconds: float

    def __str__(self) -> str:
        for unit, size in (("h", 3600), ("m", 60), ("s", 1)):
            if self.seconds % size == 0:
                return f"{self.signal}@{self.seconds / size:.0f}{unit}"
        return f"{self.signal}@{self.seconds:.3f}".rstrip("0") + "s"


def parse_warn(text: str) -> Warn:
    """Parses SIGNAL@TIME, also as sbatch's --signal has it: `B:SIGUSR1@300`."""
    given, at, time = text.partition("@")
    if not at:
        raise ValueError(f"{text[:100]!r} is not SIGNAL@TIME; write one such as USR1@5m")
    name = given.strip().upper().removeprefix("B:").removeprefix("SIG")
    if (name := _SIGNALS.get(name, name)) not in _SIGNALS.values():
        hint = suggest(name[:100], _SIGNALS.values())
        raise ValueError(f"{given.strip()[:100]!r} is not a signal to warn with; {hint}")
    return Warn(name, max(round(parse_duration(time.strip()), 3), 0.001))


def parse_restart_on(texts: Iterable[str]) -> list[str]:
    """Parses causes, each alone or in a list with commas. Returns them in one order."""
    words = {word.replace("-", "_") for t in texts for word in re.findall(r"[^\s,]+", t.lower())}
    for word in sorted(words.difference(RESTART_ON)):
        raise ValueError(f"{word[:100]!r} is no cause for a restart; {suggest(word, RESTART_ON)}")
    return [cause for cause in RESTART_ON if cause in words]
