"""The parts of a job script that no scheduler changes. Nothing here does I/O."""

import math
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from watchbill._shared.values import suggest
from watchbill_server.drivers.batch.options import PLACEHOLDER, PLAIN_VALUE, BatchQueueOptions
from watchbill_server.drivers.interface import Job, RefusedError

# Dropping any other directive leaves the site's default, which is the point of dropping it.
_NEVER_IGNORED = ("account", "qos", "gpus")


@dataclass(frozen=True)
class Places:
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
    """Each placeholder that has a value for this job."""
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
    job: Job, queue: BatchQueueOptions, usual: Mapping[str, str], resource_value: re.Pattern[str]
) -> list[str]:
    """`usual` has those that this job needs, by name. One that the scheduler lacks is empty."""
    values, lines = values_for(job, queue), []
    for name, default in usual.items():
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
        if name not in queue.resources:
            raise RefusedError(
                f"resources: the queue {job.queue} does not allow {name[:100]!r}; "
                + suggest(name, queue.resources)
            )
        if PLACEHOLDER.search(queue.resources[name]) and not value:
            raise RefusedError(f"resources.{name}: it is empty. Give a value, or leave it out.")
        checked = _checked(f"resources.{name}", value, resource_value)
        lines.append(_filled(queue.resources[name], {"value": checked}))
    return [line for line in lines if line]


def wished_hosts(job: Job) -> list[str]:
    return [host for host in dict.fromkeys(job.preferred_hosts) if PLAIN_VALUE.fullmatch(host)]


def setup_lines(setup: Sequence[str]) -> list[str]:
    if not setup:
        return []
    complaint = 'echo "watchbill: the setup of this queue failed with status $?" >&2; exit 1'
    return [f"trap {shlex.quote(complaint)} ERR", *setup, "trap - ERR"]


def runner_line(job: Job, queue: BatchQueueOptions, places: Places, id_variable: str) -> str:
    return (
        f'{shlex.join([*queue.runner(), job.tag])} --job-id "${id_variable}" '
        f"--ticket-file {places.file(job.tag, 'ticket')} "
        + shlex.join(["--scratch", str(places.folder), "--chdir", places.cwd])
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
