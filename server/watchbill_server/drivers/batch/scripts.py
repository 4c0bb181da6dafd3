"""Builds the parts of a job script that all batch schedulers share. Nothing here does I/O."""

import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from watchbill_server.drivers import Job, RefusedError
from watchbill_server.drivers.batch.options import PLACEHOLDER, BatchQueueOptions
from watchbill_server.drivers.common import PLAIN_VALUE, allowed_resource

# Dropping any other directive leaves the site's default, which is the point of dropping it.
_NEVER_IGNORED = ("account", "qos", "gpus")


@dataclass(frozen=True)
class JobPaths:
    folder: Path
    """Shared with the compute hosts. Each of a job's files there is named TAG.SOMETHING."""
    cwd: str
    """Where a command runs if its template does not say."""

    def file(self, tag: str, kind: str) -> str:
        return shlex.quote(str(self.folder / f"{tag}.{kind}"))


@dataclass(frozen=True)
class Shape:
    """A job's ranks as a scheduler counts them."""

    cpus: int
    per_host: int | None
    hosts: int | None

    @classmethod
    def of(cls, job: Job) -> "Shape":
        per_host = 1 if job.size == 1 else job.per_host and min(job.per_host, job.size)
        return cls(math.ceil(job.cpu), per_host, per_host and math.ceil(job.size / per_host))


def values_for(job: Job, queue: BatchQueueOptions) -> dict[str, object]:
    """Gives the value of each directive placeholder that has one for this job."""
    shape, megabytes = Shape.of(job), math.ceil((job.memory_bytes or 0) / 2**20)
    values = {
        "partition": queue.partition_for(job.queue),
        "account": _checked("account", job.account, PLAIN_VALUE) or queue.account,
        "qos": _checked("qos", job.qos, PLAIN_VALUE) or queue.qos,
        "size": job.size,
        "per_host": shape.per_host,
        "hosts": shape.hosts,
        "minutes": math.ceil((job.walltime or 0) / 60),
        "seconds": math.ceil(job.walltime or 0),
        "cpus": shape.cpus,
        "total_cpus": shape.cpus * job.size,
        "memory_mb": megabytes,
        "memory_mb_per_cpu": math.ceil(megabytes / shape.cpus),
        "memory_mb_per_host": megabytes * (shape.per_host or 0),
        "gpus": job.gpus,
        # Rounded down, or three thirds would be more than one.
        "gpus_per_cpu": job.gpus and f"{job.gpus * 10**6 // shape.cpus / 10**6:.10g}",
        "gpus_per_host": job.gpus * (shape.per_host or 0),
        "total_gpus": job.gpus * job.size,
    }
    return {name: value for name, value in values.items() if value}


def directives(
    job: Job, queue: BatchQueueOptions, defaults: Mapping[str, str], resource_value: re.Pattern[str]
) -> list[str]:
    """Fills in a job's directives. `defaults` has those it needs, empty if unsupported."""
    values, lines = values_for(job, queue), []
    for name, default in defaults.items():
        template = queue.directives.get(name, default)
        if not template and name in _NEVER_IGNORED and getattr(job, name):
            raise RefusedError(
                f"{name}: the queue {job.queue} has no way to ask for it. "
                f"Leave it out, or set directives.{name} in the queue's settings."
            )
        if lacking := set(PLACEHOLDER.findall(template)) - values.keys():
            raise RefusedError(
                f"{name}: the queue {job.queue} asks for it as {template}, and this request gives "
                f"no {{{min(lacking)}}}. Add to the request, or change directives.{name}."
            )
        lines.append(_filled(template, values))
    for template in (*queue.extra_directives, *_preemptible(job, queue)):
        if set(PLACEHOLDER.findall(template)) <= values.keys():
            lines.append(_filled(template, values))
    for name, value in sorted(job.resources.items()):
        template = allowed_resource(job, name, queue.resources)
        if PLACEHOLDER.search(template) and not value:
            raise RefusedError(f"resources.{name}: it is empty. Give a value, or leave it out.")
        checked = _checked(f"resources.{name}", value, resource_value)
        lines.append(_filled(template, {"value": checked}))
    return [line for line in lines if line]


def runner_line(job: Job, queue: BatchQueueOptions, paths: JobPaths, id_variable: str) -> str:
    return (
        f'{shlex.join([*queue.runner(), job.tag])} --job-id "${id_variable}" '
        f"--ticket-file {paths.file(job.tag, 'ticket')} "
        + shlex.join(["--scratch", str(paths.folder), "--chdir", paths.cwd])
    )


def _preemptible(job: Job, queue: BatchQueueOptions) -> list[str]:
    if not job.preemptible:
        return []
    if queue.preemptible is None:
        raise RefusedError(
            f"preemptible: the queue {job.queue} does not say how to ask for that. "
            "Leave it out, or set preemptible in the queue's settings."
        )
    return queue.preemptible


def _checked(field: str, value: str, allowed: re.Pattern[str]) -> str:
    if value and not allowed.fullmatch(value):
        raise RefusedError(
            f"{field}: {value[:100]!r} cannot be given to the scheduler. Start with a letter or "
            "digit, and leave out spaces, quotes and other signs."
        )
    return value


def _filled(template: str, values: Mapping[str, object]) -> str:
    return PLACEHOLDER.sub(lambda match: str(values[match[1]]), template)
