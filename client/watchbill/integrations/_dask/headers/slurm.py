"""Turns `SLURMCluster`'s directives into a request's options."""

import getpass
import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from watchbill._convert import arguments
from watchbill._convert.arguments import checked
from watchbill._shared.values import parse_memory
from watchbill.integrations._dask.headers.directives import (
    Directive,
    Directives,
    Header,
    own_lines,
    split_line,
    to_header,
)
from watchbill.integrations._dask.jobqueue_command import size_in_bytes

_SLURM_SHORT = {
    "-J": "--job-name",
    "-o": "--output",
    "-e": "--error",
    "-D": "--chdir",
    "-p": "--partition",
    "-A": "--account",
    "-q": "--qos",
    "-t": "--time",
    "-n": "--ntasks",
    "-N": "--nodes",
    "-c": "--cpus-per-task",
    "-G": "--gpus",
}
# sbatch lets these override a script's directives.
_SBATCH_VARIABLES = {
    "SBATCH_ACCOUNT": "--account",
    "SBATCH_PARTITION": "--partition",
    "SBATCH_QOS": "--qos",
    "SBATCH_TIMELIMIT": "--time",
    "SBATCH_RESERVATION": "--reservation",
    "SBATCH_CONSTRAINT": "--constraint",
}
_SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


def slurm_header(settings: Mapping[str, Any], environ: Mapping[str, str]) -> Header:
    logs = settings["log_directory"] and f"{settings['log_directory']}/%x-%J"
    memory = checked("memory", size_in_bytes, settings["memory"])
    own = [
        ("job_name", "-J ", settings["job_name"]),
        ("log_directory", "-e ", logs and shlex.quote(f"{logs}.err")),
        ("log_directory", "-o ", logs and shlex.quote(f"{logs}.out")),
        ("queue", "-p ", settings["queue"]),
        ("account", "-A ", settings["account"]),
        ("cores", "-n ", 1),
        ("job_cpu", "--cpus-per-task=", settings["job_cpu"] or settings["cores"]),
        ("job_mem", "--mem=", _given(settings["job_mem"], _rounded_up(memory))),
        ("walltime", "-t ", settings["walltime"]),
    ]
    found = Directives(settings, own_lines(own), _parse_slurm, "#SBATCH")
    for variable, flag in _SBATCH_VARIABLES.items():
        if environ.get(variable):
            found.all += _parse_slurm(variable, f"{flag}={shlex.quote(environ[variable])}")
    sized = ("--partition", "--account", "--ntasks", "--cpus-per-task", "--mem", "--time")
    absent = found.absent().intersection(sized)
    name = found.take("--job-name") or ""
    for flag in ("--ntasks", "--nodes", "--ntasks-per-node"):
        found.take(flag, only="1")
    cpus = found.take("--cpus-per-task", arguments.whole_number(1))
    memory = found.take("--mem", _slurm_memory, only=r"(?!0\D*$).*")  # 0 is all of the host's.
    if per_cpu := memory is None and found.take("--mem-per-cpu", _slurm_memory):
        memory = per_cpu * (cpus or 1)
        absent.discard("--mem")
    gpus = found.take("--gres", lambda value: int(value[4:] or 1), only=r"gpu(:\d+)?")
    for flag in ("--gpus", "--gpus-per-node", "--gpus-per-task"):
        gpus = found.take(flag, int, only=r"\d+") or gpus
    exports = found.take("--export", lambda value: value.split(",")) or ["ALL"]
    output, errors = (
        found.take(flag, lambda path: _slurm_file(path, name)) for flag in ("--output", "--error")
    )
    options = {
        "cpu": cpus,
        "memory_bytes": memory,
        "gpus": gpus,
        "walltime": found.take("--time", _slurm_time),
        "account": found.take("--account"),
        "qos": found.take("--qos"),
        "cwd": found.take("--chdir", os.path.abspath),
        "export_env": "ALL" in map(str.upper, exports),
        "pass_env": [one for one in exports if one in environ],
        "env": dict(one.split("=", 1) for one in exports if "=" in one),
        "log": errors or output,
    }
    partition = found.take("--partition") or ""
    return to_header(found, options, [f"{flag}=" for flag in sorted(absent)], name, partition)


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value


def _parse_slurm(argument: str, line: str) -> Iterator[Directive]:
    for (first, *rest), text in split_line(argument, line):
        flag, _, value = first.partition("=") if first[:2] == "--" else (first[:2], "", first[2:])
        value = " ".join([value, *rest]).strip()
        yield Directive(_SLURM_SHORT.get(flag, flag), value, text, argument)


def _rounded_up(size: int) -> str:
    unit, letter = (2**30, "G") if size >= 2**30 else (2**20, "M")
    return f"{math.ceil(size / unit) or 1}{letter}"


def _slurm_memory(value: str) -> int:
    """For Slurm every unit is binary, and a bare number is MiB."""
    if not (match := re.fullmatch(r"([\d.]+) ?(?:([KMGT])i?B?)?", value, re.IGNORECASE)):
        raise ValueError(f"{value!r} is not a size; write one such as 4000 (MiB) or 4G")
    return parse_memory(f"{match[1]}{match[2] or 'M'}")


def _slurm_time(value: str) -> timedelta | str:
    if not (match := _SLURM_TIME.fullmatch(value)):
        if value.upper() in ("UNLIMITED", "INFINITE", "-1"):
            return "UNLIMITED"
        raise ValueError(f"{value!r} is not one of Slurm's times; write minutes, or 01:30:00")
    days, *parts = match.groups()
    units = (3600, 60, 1) if days or parts[2] else (60, 1, 0)
    seconds = sum(int(part or 0) * unit for part, unit in zip(parts, units, strict=True))
    return timedelta(days=int(days or 0), seconds=seconds) or "UNLIMITED"


def _slurm_file(path: str, name: str) -> str:
    patterns = {
        **dict.fromkeys("jJA", "{wb:job_id}"),
        "N": "{wb:host}",
        "u": getpass.getuser(),
        "x": name or "worker",
        "%": "%",
    }
    for letter in set(re.findall("%(.)", path)) - patterns.keys():
        raise ValueError(f"{path!r} has %{letter}; use only %{', %'.join(sorted(patterns))}")
    return re.sub("%(.)", lambda match: patterns[match[1]], path)
