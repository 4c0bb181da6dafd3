"""Reads qsub's flags. Each resource after -l, and each part of a chunk, is a flag of its own."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from watchbill_server.drivers.batch.flags import (
    FOR_QUEUES,
    OUTPUT,
    RESERVED,
    WHOLE_HOST,
    Flag,
    by_flag,
)
from watchbill_server.drivers.pbs.parse import amount, seconds


class Dialect(NamedTuple):
    chunks: str
    """The resource that asks for chunks: so many CPUs and so on, all on one host."""
    foreign: str
    """The other scheduler's, which this one takes and may get wrong."""
    amounts: dict[str, tuple[str, str]]
    """The kind and the placeholder of each resource that a driver's own directive asks for."""


PBS = Dialect(
    "select",
    "nodes",
    {
        "select:ncpus": ("cpu", "cpus_per_chunk"),
        "select:mem": ("memory", "memory_mb_per_chunk"),
        "select:ngpus": ("gpus", "gpus_per_chunk"),
    },
)
TORQUE = Dialect(
    "nodes",
    "select",
    {
        "nodes:ppn": ("cpu", "cpus_per_chunk"),
        "nodes:gpus": ("gpus", "gpus_per_chunk"),
        "mem": ("memory", "total_memory_mb"),
        "pmem": ("memory", "memory_mb_per_cpu"),
    },
)

_KINDS = {
    **dict.fromkeys(("-N", "-J", "-t", "-r", "-I", "-X", "-x", "-z", "-C", "-F", "--"), RESERVED),
    **dict.fromkeys(("-d", "-w", "-D", "-u"), RESERVED),
    **dict.fromkeys(("-h", "-S", "-K", "-c"), FOR_QUEUES),
    **dict.fromkeys(("-o", "-e"), OUTPUT),
    "-q": "partition",
    "-L": "ranks",
    "-n": WHOLE_HOST,
}
_NO_VALUE = "fGhInVxXz"
_HARMLESS = re.compile("-r n|-c n(one)?")
# -W sets any attribute, so also those that have flags of their own.
_ATTRIBUTES = re.compile(r"((depend|group_list|umask|stagein|stageout|sandbox)=[^=]*(,|$))+")
_RESOURCES = {
    "walltime": ".*walltime",
    "gpus": ".*(gpu|accelerator).*",
    "memory": ".*mem",
    "cpu": "ncpus|ppn",
    "ranks": "procs|nodect|size|mpp.*|trl",
    WHOLE_HOST: "excl.*|naccesspolicy",
}


def read(words: Iterable[str], dialect: Dialect) -> list[Flag]:
    return [flag for group in by_flag(words) for flag in _unbundled(dialect, *group)]


def is_part(flag: Flag, dialect: Dialect) -> bool:
    return flag.name.partition(":")[0] in (f"-l {dialect.chunks}", "-l place")


def joined(parts: Iterable[Flag]) -> list[str]:
    """Gives one directive for each resource, since qsub would take only the last of its parts."""
    resources: dict[str, dict[str, str]] = {}
    for flag in parts:
        resource, _, name = flag.name.partition(":")
        # The number of chunks comes first.
        own = resources.setdefault(resource, {"": ""})
        own[name] = flag.words[-1].partition("=")[2].lstrip(":")
    return [f"{name}={':'.join(filter(None, own.values()))}" for name, own in resources.items()]


def _unbundled(dialect: Dialect, first: str, *rest: str) -> Iterator[Flag]:
    while len(first) > 2 and first[0] == "-" and first[1] in _NO_VALUE:
        yield from _unbundled(dialect, first[:2])
        first = f"-{first[2:]}"
    name, value = first[:2], " ".join([first[2:], *rest]).strip()
    if name == "-l":
        for item in re.findall(r"[^\s,]+", re.sub(r"\s*([=:+])\s*", r"\1", value)):
            yield from _resource(dialect, *item.partition("=")[::2])
    elif name == "-W":
        yield Flag((first, *rest), name, value, "" if _ATTRIBUTES.fullmatch(value) else FOR_QUEUES)
    else:
        kind = "" if _HARMLESS.fullmatch(f"{name} {value}") else _KINDS.get(name, "")
        yield Flag((first, *rest), name, value, kind)


def _resource(dialect: Dialect, name: str, value: str) -> Iterator[Flag]:
    words, lower = ("-l", f"{name}={value}" if value else name), name.lower()
    if lower == dialect.foreign or (lower == dialect.chunks and "+" in value):
        yield Flag(words, f"-l {lower}" + "=A+B" * (lower == dialect.chunks), value, RESERVED)
    elif lower == dialect.chunks:
        yield from _chunk(dialect, value)
    elif lower == "place":
        for part in filter(None, value.split(":")):
            words = ("-l", f"place={part}")
            if part.lower() in ("free", "pack", "scatter", "vscatter"):
                yield Flag(words, "-l place", part, "per_host", replaces=True)
            else:
                yield _amount(dialect, words, f"place:{part.partition('=')[0]}", part)
    else:
        yield _amount(dialect, words, name, value)


def _chunk(dialect: Dialect, text: str) -> Iterator[Flag]:
    resource = dialect.chunks
    # In Torque, the words that follow a number of GPUs describe them.
    count, *parts = re.findall(r"^[^:=]*(?=:|$)|^|(?<![^:])gpus=[^=]*(?=:|$)|[^:]+", text)
    if count:
        number = ("chunks", int(count)) if count.isdecimal() else None
        yield Flag(("-l", f"{resource}={count}"), f"-l {resource}", count, "hosts", True, number)
    for part in parts:
        name, _, value = part.partition("=")
        yield _amount(dialect, ("-l", f"{resource}=:{part}"), f"{resource}:{name}", value or name)


def _amount(dialect: Dialect, words: tuple[str, ...], name: str, value: str) -> Flag:
    if name.lower() == "walltime":
        kind, placeholder, number = "walltime", "seconds", seconds(value)
    elif name.lower() in dialect.amounts:
        kind, placeholder = dialect.amounts[name.lower()]
        number = amount(value.partition(":")[0]) / (2**20 if kind == "memory" else 1)
    else:
        last = name.rpartition(":")[2]
        kinds = (kind for kind, names in _RESOURCES.items() if re.fullmatch(names, last, re.I))
        return Flag(words, f"-l {name}", value, next(kinds, ""))
    enough = (placeholder, number) if number else None
    return Flag(words, f"-l {name.lower()}", value, kind, True, enough)
