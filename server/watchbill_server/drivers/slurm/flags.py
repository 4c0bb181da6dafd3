"""Reads sbatch's flags, in their short, bundled and abbreviated forms too."""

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

_REPLACING = {
    "partition": "partition",
    "comment": "comment",
    "hosts": "nodes",
    "ranks": "ntasks",
    "per_host": "ntasks-per-node tasks-per-node",
    "cpu": "cpus-per-task cpus-per-gpu",
    "memory": "mem mem-per-cpu mem-per-gpu",
    "gpus": "gres gpus gpus-per-node gpus-per-socket gpus-per-task",
    "walltime": "time",
}
_OTHERS = {
    "ranks": "ntasks-per-core ntasks-per-socket ntasks-per-gpu",
    "cpu": "mincpus extra-node-info sockets-per-node cores-per-socket threads-per-core overcommit",
    "walltime": "time-min",
    WHOLE_HOST: "exclusive core-spec thread-spec tres-per-task",
    OUTPUT: "output error",
    RESERVED: "job-name array wait wrap requeue test-only chdir workdir clusters",
    FOR_QUEUES: "hold priority quiet help usage version uid gid",
    "": "nodelist nodefile",
}
_KINDS = {
    f"--{name}": (kind, table is _REPLACING)
    for table in (_REPLACING, _OTHERS)
    for kind, names in table.items()
    for name in names.split()
}
_SHORT = {
    "a": "array",
    "B": "extra-node-info",
    "c": "cpus-per-task",
    "D": "chdir",
    "e": "error",
    "F": "nodefile",
    "G": "gpus",
    "h": "help",
    "H": "hold",
    "J": "job-name",
    "M": "clusters",
    "n": "ntasks",
    "N": "nodes",
    "o": "output",
    "O": "overcommit",
    "p": "partition",
    "Q": "quiet",
    "S": "core-spec",
    "t": "time",
    "V": "version",
    "w": "nodelist",
    "W": "wait",
}
_SHORT_WITH_NO_VALUE = "hHkOQsvVW"
_PLACEHOLDERS = {
    "--ntasks": "size",
    "--cpus-per-task": "cpus",
    "--mem": "memory_mb_per_host",
    "--mem-per-cpu": "memory_mb_per_cpu",
    "--gres": "gpus_per_host",
    "--gpus": "total_gpus",
    "--gpus-per-node": "gpus_per_host",
    "--gpus-per-task": "gpus",
    "--time": "minutes",
}
_MEGABYTES = {"K": 2**-10, "": 1, "M": 1, "G": 2**10, "T": 2**20}


def read(words: Iterable[str]) -> list[Flag]:
    return [flag for group in by_flag(words) for flag in _unbundled(*group)]


def merged_gres(flags: Iterable[Flag]) -> list[str]:
    """Gives one --gres with the resources of all, if sbatch would lose some by taking the last."""
    last, by_resource = "", {}
    for last in (flag.value for flag in flags if flag.name == "--gres"):
        items = [(item.partition(":")[0], item) for item in last.split(",")]
        by_resource.update({name: [i for n, i in items if n == name] for name, _ in items})
    merged = [item for items in by_resource.values() for item in items]
    return [f"--gres={','.join(merged)}"] if len(merged) > len(last.split(",")) else []


def _unbundled(first: str, *rest: str) -> Iterator[Flag]:
    if first.startswith("--") or not first.startswith("-"):
        name, _, value = first.partition("=")
        # Of several that an abbreviation fits, sbatch takes none.
        fitting = (one for one in _KINDS if one.startswith(name))
        full = name if name in _KINDS else min(fitting, key=len, default=name)
        yield _flag((first, *rest), full, value or " ".join(rest))
        return
    letters = first[1:]
    while len(letters) > 1 and letters[0] in _SHORT_WITH_NO_VALUE and letters[1] != "=":
        yield from _unbundled(f"-{letters[0]}")
        letters = letters[1:]
    name = f"--{_SHORT[letters[0]]}" if letters[:1] in _SHORT else f"-{letters[:1]}"
    yield _flag((f"-{letters}", *rest), name, letters[1:] or " ".join(rest))


def _flag(words: tuple[str, ...], name: str, value: str) -> Flag:
    if name == "--gres" and not re.search("(?i)gpu|mps|shard", value):
        return Flag(words, name, value)
    kind, replaces = _KINDS.get(name, ("", False))
    # No amount is 0, which asks for all the memory or time that there is.
    number = _number(kind, value) if name in _PLACEHOLDERS else 0
    amount = (_PLACEHOLDERS[name], number) if number else None
    return Flag(words, name, value, kind, replaces, amount)


def _number(kind: str, value: str) -> float:
    if kind == "walltime":
        return _minutes(value)
    if kind == "gpus":
        items = [item for item in value.split(",") if "gpu" in item or "gpu" not in value]
        return sum(int(m[1]) if (m := re.search(r"(?:^|:)(\d{1,9})$", i)) else 1 for i in items)
    match = re.fullmatch(r"(\d{1,18})([KMGT]?)B?", value.upper())
    return int(match[1]) * _MEGABYTES[match[2]] if match else 0


def _minutes(clock: str) -> float:
    if not (match := re.fullmatch(r"(?:(\d{1,9})-)?(\d{1,9}(?::\d{1,9}){0,2})", clock)):
        return 0
    parts = [int(part) for part in match[2].split(":")]
    if not match[1] and len(parts) < 3:
        parts.insert(0, 0)
    hours, minutes, seconds = [*parts, 0, 0][:3]
    return (int(match[1] or 0) * 24 + hours) * 60 + minutes - (-seconds // 60)
