"""Builds the parts of a job script that all batch schedulers share. Nothing here does I/O."""

import math
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from watchbill_server.drivers import Job, RefusedError
from watchbill_server.drivers.batch.options import BatchQueueOptions
from watchbill_server.drivers.common import PLAIN_VALUE

_EXPORTABLE = re.compile(r"(?!(_|E?UID|PPID|SHLVL|SECONDS|SHELLOPTS|BASH\w*)$)[A-Za-z_]\w*", re.A)
# A colon would start a count.
_GPU_TYPE = re.compile(r"\w[\w.+-]*", re.ASCII)


@dataclass(frozen=True)
class JobPaths:
    folder: Path
    """Shared with the compute hosts. Each of a job's files there is named TAG.SOMETHING."""
    cwd: str
    """Where a command runs if its template does not say."""

    def script(self, tag: str) -> str:
        return str(self.folder / f"{tag}.sh")

    def file(self, tag: str, kind: str) -> str:
        return shlex.quote(str(self.folder / f"{tag}.{kind}"))


class Start(NamedTuple):
    """Where the scheduler starts a job, and how its script gets to the jobs' folder and its log."""

    folder: str
    output: str
    lines: list[str]

    @classmethod
    def of(cls, job: Job, paths: JobPaths, special: str, *, has_own_output: bool) -> "Start":
        """`special` has the characters that the scheduler cannot be given in a path."""
        if not (has_own_output or set(special) & set(str(paths.folder))):
            return cls(str(paths.folder), str(paths.folder / f"{job.tag}.log"), [])
        move = f"cd {shlex.quote(str(paths.folder))} && exec >>{job.tag}.log 2>&1 || exit"
        if not has_own_output:
            return cls("/", "/dev/null", [move])
        note = f"watchbill: `watchbill logs {job.app}` has the output of this job's command."
        return cls(paths.cwd, "/dev/null", [f"echo {shlex.quote(note)}", move])


@dataclass(frozen=True)
class Shape:
    """A job's ranks as a scheduler counts them."""

    cpus: int
    per_host: int | None
    hosts: int | None
    chunks: int
    """A chunk is a host's ranks, or one rank if they may be on any number of hosts."""

    @classmethod
    def of(cls, job: Job) -> "Shape":
        per_host = 1 if job.size == 1 else job.per_host and min(job.per_host, job.size)
        hosts = per_host and math.ceil(job.size / per_host)
        return cls(math.ceil(job.cpu), per_host, hosts, hosts or job.size)


def values_for(job: Job, queue: BatchQueueOptions) -> dict[str, object]:
    """Gives the value of each directive placeholder that has one for this job."""
    shape, megabytes = Shape.of(job), math.ceil((job.memory_bytes or 0) / 2**20)
    values = {
        "partition": queue.partition_for(job.queue),
        "account": checked("account", job.account, PLAIN_VALUE) or queue.account,
        "qos": checked("qos", job.qos, PLAIN_VALUE) or queue.qos,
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
        "gpu_type": checked("gpu_type", job.gpu_type, _GPU_TYPE),
        "chunks": shape.chunks,
        "cpus_per_chunk": shape.cpus * (shape.per_host or 1),
        "memory_mb_per_chunk": megabytes * (shape.per_host or 1),
        "gpus_per_chunk": job.gpus * (shape.per_host or 1),
        "total_memory_mb": megabytes * job.size,
    }
    return {name: value for name, value in values.items() if value}


def job_name(job: Job) -> str:
    return f"{job.app}.{job.tag}"


def tag_in(name: str) -> str:
    """Takes the tag from a job's name. Release 0.1.0 named a job by its tag alone.

    A replica of that release follows every job whose id is recorded. One whose submit was never
    answered it submits anew, and the first then ends as it starts, without running the command.
    """
    return name.rpartition(".")[2]


def runner_line(job: Job, queue: BatchQueueOptions, paths: JobPaths, id_variable: str) -> str:
    return (
        f'{shlex.join([*queue.runner(), job.tag])} --job-id "${id_variable}" '
        f"--ticket-file {paths.file(job.tag, 'ticket')} "
        + shlex.join(["--scratch", str(paths.folder), "--chdir", paths.cwd])
    )


def exports(env: Mapping[str, str]) -> str:
    """Writes `env` as a script for a private file. With qsub -V, qstat would show it to all."""
    names = filter(_EXPORTABLE.fullmatch, env)
    return "".join(f"export {name}={shlex.quote(env[name])}\n" for name in names)


def checked(field: str, value: str, allowed: re.Pattern[str]) -> str:
    if value and not allowed.fullmatch(value):
        raise RefusedError(
            f"{field}: {value[:100]!r} cannot be given to the scheduler. Start with a letter or "
            "digit, and leave out spaces, quotes and other signs."
        )
    return value
