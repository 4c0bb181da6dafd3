"""Turns `SGECluster`'s directives into a request's options."""

import getpass
import os
import re
import shlex
import string
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from watchbill.integrations._dask.headers.directives import (
    Directives,
    Header,
    own_lines,
    parse_qsub,
    to_header,
)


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
    found = Directives(settings, own_lines(own), parse_qsub, "#$")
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
        found.all += parse_qsub("queue", f"-l hostname={instance[2]}")
    if any(one.text.startswith("-l ") for one in found.all):
        skips.append("-w e")  # It would refuse a resource that is only a load value, as mem_free.
    return to_header(found, options, skips, name, partition)


def _sge_time(value: str) -> timedelta | str:
    if value.upper() == "INFINITY":
        return "UNLIMITED"
    if not re.fullmatch(r"\d+|\d*:\d*:\d*", value):
        raise ValueError(f"{value!r} is not one of Grid Engine's times; write seconds, or 01:30:00")
    parts = reversed(value.split(":"))
    return timedelta(seconds=sum(int(part or 0) * 60**place for place, part in enumerate(parts)))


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
