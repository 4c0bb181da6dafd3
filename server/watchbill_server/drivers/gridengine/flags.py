"""Reads qsub's flags. Each resource in a list after -l counts as a flag of its own."""

import re
from collections.abc import Iterable, Iterator

from watchbill_server.drivers.batch.flags import (
    FOR_QUEUES,
    OUTPUT,
    RESERVED,
    WHOLE_HOST,
    Flag,
    by_flag,
)
from watchbill_server.drivers.gridengine.parse import parse_amount

_KINDS = {
    **dict.fromkeys(("-N", "-t", "-sync", "-r", "-b", "-wd", "-cwd", "-sc", "-verify"), RESERVED),
    **dict.fromkeys(("-h", "-help", "-clear", "-@", "-C", "-S", "-jsv", "-ckpt"), FOR_QUEUES),
    **dict.fromkeys(("-w", "-ac", "-dc"), FOR_QUEUES),
    # Those of Univa's releases that can change any other.
    **dict.fromkeys(("-jc", "-adds", "-mods", "-clearp", "-clears", "-masterl"), FOR_QUEUES),
    **dict.fromkeys(("-q", "-masterq"), "partition"),
    **dict.fromkeys(("-o", "-e"), OUTPUT),
}
_HARMLESS = re.compile(r"-(r|b|sync) no?|-w [ewn]|-S /bin/bash|-[ad]c (?!.*watchbill).*")
_RESOURCES = {
    "partition": "q|qname",
    "walltime": "[hsd]_rt",
    "gpus": ".*(gpu|cuda).*",
    "memory": ".*(mem|rss|ram_).*|[hs]_data|[mv]f|virtual_free",
    "cpu": "s|slots",
    WHOLE_HOST: "excl.*",
}


def read(words: Iterable[str], memory_resource: str, gpu_resource: str) -> list[Flag]:
    flags: list[Flag] = []
    for group in by_flag(words):
        name, value = group[0], " ".join(group[1:])
        if name == "-l":
            flags += _resources(value, memory_resource, gpu_resource)
        elif name == "-pe":
            slots = parse_amount(group[-1].partition("-")[0])
            flags.append(Flag(group, name, value, "cpu", True, ("total_cpus", slots)))
        else:
            kind = "" if _HARMLESS.fullmatch(f"{name} {value}") else _KINDS.get(name, "")
            flags.append(Flag(group, name, value, kind))
    return flags


def _resources(listed: str, memory_resource: str, gpu_resource: str) -> Iterator[Flag]:
    for item in re.findall(r"[^\s,]+", re.sub(r"\s*=\s*", "=", listed)):
        name, _, value = item.partition("=")
        ours = {
            memory_resource: ("memory", "memory_mb_per_cpu", parse_amount(value) / 2**20),
            gpu_resource: ("gpus", "gpus_per_cpu", parse_amount(value)),
            "h_rt": ("walltime", "seconds", _seconds(value)),
        }
        if name in ours:
            kind, placeholder, number = ours[name]
            amount = (placeholder, number) if number else None
            yield Flag(("-l", item), f"-l {name}", value, kind, True, amount)
        else:
            kinds = (kind for kind, names in _RESOURCES.items() if re.fullmatch(names, name, re.I))
            yield Flag(("-l", item), f"-l {name}", value, next(kinds, ""))


def _seconds(clock: str) -> float:
    parts = reversed(clock.split(":")[:3])
    return sum(
        parse_amount(part) * scale for part, scale in zip(parts, (1, 60, 3600), strict=False)
    )
