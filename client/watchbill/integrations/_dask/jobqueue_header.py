"""Turns the directives that dask-jobqueue would write into a request's options.

Those that a request has a field for become that field, so that they count against a queue's limits
and the last one wins. The others go to the scheduler as they are.
"""

import dataclasses
import getpass
import math
import os
import re
import shlex
import string
from collections.abc import Callable, Iterator, Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from watchbill._convert import arguments
from watchbill._convert.arguments import checked
from watchbill._shared.values import parse_memory
from watchbill.integrations._dask.jobqueue_command import size_in_bytes, texts

_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\S)+""")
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
_PBS_AMOUNTS = {
    "ncpus": ":ncpus",
    "ppn": ":ncpus",
    "mem": ":mem",
    "ngpus": ":ngpus",
    "gpus": ":ngpus",
}
_SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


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


class _Directives:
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
    found = _Directives(settings, _lines(own), _parse_slurm, "#SBATCH")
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
    return _header(found, options, [f"{flag}=" for flag in sorted(absent)], name, partition)


def sge_header(settings: Mapping[str, Any], _: Mapping[str, str]) -> Header:
    logs = settings["log_directory"] and shlex.quote(f"{settings['log_directory']}/")
    own = [
        ("job_name", "-N ", settings["job_name"]),
        ("queue", "-q ", settings["queue"]),
        ("project", "-P ", settings["project"]),
        ("resource_spec", "-l ", settings["resource_spec"]),
        ("walltime", "-l h_rt=", settings["walltime"]),
        ("log_directory", "-e ", logs),
        ("log_directory", "-o ", logs),
        ("job_directives_skip", "-cwd", " "),
        ("job_directives_skip", "-j ", "y"),
    ]
    found = _Directives(settings, _lines(own), _parse_qsub, "#$")
    skips = ["h_rt="] if "h_rt" in found.absent() else []
    name = found.take("-N") or ""
    found.take("-V")
    output, errors = (_sge_file(found.take(f"-{kind}"), name, kind) for kind in "oe")
    slots = [one.value.rpartition(" ")[2] for one in found.all if one.flag == "-pe"]
    is_joined = found.take("-j", lambda value: value.lower().startswith("y"))
    is_here = found.take("-cwd") is not None
    options = {
        "cpu": int(slots[-1]) if slots and slots[-1].isdecimal() else None,
        "walltime": found.take("h_rt", _sge_time),
        "account": found.take("-A"),
        "cwd": found.take("-wd", os.path.abspath) or (None if is_here else "~"),
        "export_env": True,
        "log": output if is_joined else errors or output,
    }
    found.take("-S", only=".*/bash")
    partition = found.take("-q") or ""
    if instance := re.fullmatch(r"([^@,]+)@([^,]+)", partition):
        partition = instance[1]
        found.all += _parse_qsub("queue", f"-l hostname={instance[2]}")
    if any(one.text.startswith("-l ") for one in found.all):
        skips.append("-w e")  # It would refuse a resource that is only a load value, as mem_free.
    return _header(found, options, skips, name, partition)


def pbs_header(settings: Mapping[str, Any], environ: Mapping[str, str]) -> Header:
    logs = settings["log_directory"] and shlex.quote(f"{settings['log_directory']}/")
    memory = checked("memory", size_in_bytes, settings["memory"])
    size = f"{math.ceil(memory / 2**30)}GB" if memory >= 10 * 2**30 else f"{-(-memory // 2**20)}MB"
    chunk = f"select=1:ncpus={checked('cores', arguments.whole_number(1), settings['cores'])}"
    own = [
        ("job_name", "-N ", settings["job_name"]),
        ("queue", "-q ", settings["queue"]),
        ("account", "-A ", settings["account"] or environ.get("PBS_ACCOUNT")),
        ("resource_spec", "-l ", settings["resource_spec"] or f"{chunk}:mem={size}"),
        ("walltime", "-l walltime=", settings["walltime"]),
        ("log_directory", "-e ", logs),
        ("log_directory", "-o ", logs),
    ]
    found = _Directives(settings, _lines(own), _parse_qsub, "#PBS")
    skips = ["walltime="] if "walltime" in found.absent() else []
    if not _split_chunk(found):
        # The job has its size in another form, which qsub may refuse beside a chunk of ours.
        skips += ["-l select=", "-l nodes="]
    name = found.take("-N") or ""
    found.take("-V")
    found.take("-S", only=".*/bash")
    variables = found.take("-v", lambda value: value.split(",")) or []
    output, errors = (_pbs_file(found.take(f"-{kind}"), kind) for kind in "oe")
    is_joined = found.take("-j") == "oe"
    cwd = found.take("-d", os.path.abspath)
    options = {
        "cpu": found.take(":ncpus", arguments.whole_number(1)),
        "memory_bytes": found.take(":mem", _pbs_memory),
        "gpus": found.take(":ngpus", arguments.whole_number(0)),
        "walltime": found.take("walltime", _pbs_time),
        "account": found.take("-A"),
        "cwd": cwd or "~",
        "export_env": True,
        "env": {
            "PBS_O_WORKDIR": cwd or os.getcwd(),
            **dict(one.strip().split("=", 1) for one in variables if "=" in one),
        },
        "log": output if is_joined else errors or output,
    }
    return _header(found, options, skips, name, found.take("-q") or "")


def _split_chunk(found: _Directives) -> bool:
    """Makes a directive of each amount in a request for one chunk. Says whether there is one."""
    chunks = [one for one in found.all if one.flag in ("select", "nodes")]
    if not (chunks and (match := re.fullmatch(r"1(?::|$)([^+]*)|(\w+=[^+]*)", chunks[-1].value))):
        return False
    last, rest = chunks[-1], []
    found.all = [
        one._replace(flag=":mem") if one.flag == "mem" else one
        for one in found.all
        if one not in chunks
    ]
    for part in filter(None, (match[1] or match[2] or "").split(":")):
        name, _, value = part.partition("=")
        if flag := _PBS_AMOUNTS.get(name):
            found.all.append(last._replace(flag=flag, value=value))
        else:
            rest.append(part)
    if rest:
        found.all.append(last._replace(text=f"-l {last.flag}=1:{':'.join(rest)}"))
    return True


def _header(
    found: _Directives, options: dict[str, Any], skips: list[str], name: str, partition: str
) -> Header:
    options["directives"] = [one.text for one in found.all]
    options["skip_directives"] = [*skips, *found.other_skips]
    given = {key: value for key, value in options.items() if value not in (None, [], {})}
    return Header(given, name, partition)


def _given(value: Any, default: Any) -> Any:
    return default if value is None else value


def _lines(own: list[tuple[str, str, Any]]) -> list[tuple[str, str]]:
    return [(name, f"{flag}{value}") for name, flag, value in own if value not in (None, "")]


def _split(argument: str, line: str) -> Iterator[tuple[list[str], str]]:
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


def _parse_slurm(argument: str, line: str) -> Iterator[Directive]:
    for (first, *rest), text in _split(argument, line):
        flag, _, value = first.partition("=") if first[:2] == "--" else (first[:2], "", first[2:])
        value = " ".join([value, *rest]).strip()
        yield Directive(_SLURM_SHORT.get(flag, flag), value, text, argument)


def _parse_qsub(argument: str, line: str) -> Iterator[Directive]:
    """A resource's name counts as its flag."""
    for (flag, *rest), text in _split(argument, line):
        if flag != "-l":
            yield Directive(flag, " ".join(rest), text, argument)
            continue
        for resource in filter(None, ",".join(rest).split(",")):
            name, _, value = resource.partition("=")
            yield Directive(name, value, f"-l {resource}", argument)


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


def _sge_time(value: str) -> timedelta | str:
    if value.upper() == "INFINITY":
        return "UNLIMITED"
    if not re.fullmatch(r"\d+|\d*:\d*:\d*", value):
        raise ValueError(f"{value!r} is not one of Grid Engine's times; write seconds, or 01:30:00")
    parts = reversed(value.split(":"))
    return timedelta(seconds=sum(int(part or 0) * 60**place for place, part in enumerate(parts)))


def _pbs_memory(value: str) -> int:
    """For PBS every unit is binary, and a bare number is bytes."""
    if not (match := re.fullmatch(r"([\d.]+)([KMGT]?)i?B?", value, re.IGNORECASE)):
        raise ValueError(f"{value!r} is not a size; write one such as 4gb")
    return parse_memory(match[1] + match[2])


def _pbs_time(value: str) -> timedelta:
    if not re.fullmatch(r"(\d+:){0,3}\d+", value):
        raise ValueError(f"{value!r} is not one of PBS's times; write seconds, or 01:30:00")
    parts = zip(reversed(value.split(":")), (1, 60, 3600, 86400), strict=False)
    return timedelta(seconds=sum(int(part) * unit for part, unit in parts))


def _pbs_file(path: str | None, kind: str) -> str | None:
    """A relative path starts where qsub is run, though the job starts elsewhere."""
    if not path:
        return None
    if path.endswith("/") or os.path.isdir(path):
        path = os.path.join(path, "{wb:job_id}." + {"o": "OU", "e": "ER"}[kind])
    return os.path.abspath(path.replace("$PBS_JOBID", "{wb:job_id}"))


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


def _sge_file(path: str | None, name: str, kind: str) -> str | None:
    if not path:
        return None
    if path.endswith("/") or os.path.isdir(path):
        path = os.path.join(path, f"$JOB_NAME.{kind}$JOB_ID")
    return string.Template(path).safe_substitute(
        HOME=os.path.expanduser("~"),
        HOSTNAME="{wb:host}",
        JOB_ID="{wb:job_id}",
        JOB_NAME=name or "worker",
        USER=getpass.getuser(),
    )
