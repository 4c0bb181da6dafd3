"""Turns `PBSCluster`'s directives into a request's options."""

import math
import os
import re
import shlex
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from watchbill._convert import arguments
from watchbill._convert.arguments import checked
from watchbill._shared.values import parse_memory
from watchbill.integrations._dask.headers.directives import (
    Directives,
    Header,
    own_lines,
    parse_qsub,
    to_header,
)
from watchbill.integrations._dask.jobqueue_command import size_in_bytes

_PBS_AMOUNTS = {
    "ncpus": ":ncpus",
    "ppn": ":ncpus",
    "mem": ":mem",
    "ngpus": ":ngpus",
    "gpus": ":ngpus",
}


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
    found = Directives(settings, own_lines(own), parse_qsub, "#PBS")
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
    return to_header(found, options, skips, name, found.take("-q") or "")


def _split_chunk(found: Directives) -> bool:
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
