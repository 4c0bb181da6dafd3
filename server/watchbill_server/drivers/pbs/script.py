"""Builds a job's qsub command and its script's header. Nothing here does I/O."""

import dataclasses
import math
import os
import re
import shlex
from collections.abc import Iterable
from typing import ClassVar

from pydantic import model_validator

from watchbill_server.drivers import Job, Rendering
from watchbill_server.drivers.batch import header, scripts
from watchbill_server.drivers.batch.flags import OUTPUT, Flag, words_in
from watchbill_server.drivers.batch.options import BatchQueueOptions
from watchbill_server.drivers.pbs import flags, launch

# A comma, a colon or a plus would start another resource.
_RESOURCE_VALUE = re.compile(r"\w[\w.@/-]*", re.ASCII)


class QueueOptions(BatchQueueOptions):
    directive_names = (
        *("partition", "account", "qos", "hosts", "per_host"),
        *("cpu", "memory", "gpus", "walltime"),
    )
    directive_prefix = "#PBS"
    dialect: ClassVar[flags.Dialect]

    @model_validator(mode="after")
    def _check_partition(self) -> "QueueOptions":
        if "," in (self.partition or ""):
            raise ValueError("partition: qsub takes only one queue; name one, or a routing queue")
        return self

    def read_flags(self, words: Iterable[str]) -> list[Flag]:
        return flags.read(words, self.dialect)


class PbsQueueOptions(QueueOptions):
    """The settings of a queue on PBS. Its `partition` is one queue, which may be a routing queue.

    These are the names for `directives`, with their defaults.

    - `partition`, `account`: `-q {partition}`, `-A {account}`.
    - `qos`: none, so a QoS is refused.
    - `hosts`, `per_host`: `-l select={chunks}`, `-l place=scatter`.
    - `cpu`: `-l select=:ncpus={cpus_per_chunk}`.
    - `memory`: `-l select=:mem={memory_mb_per_chunk}mb`.
    - `gpus`: `-l select=:ngpus={gpus_per_chunk}`, and `:gpu_type={gpu_type}`. The site must define
      both resources.
    - `walltime`: `-l walltime={seconds}`.
    """

    dialect = flags.PBS

    @model_validator(mode="after")
    def _check_qos(self) -> "PbsQueueOptions":
        if self.qos and not self.directives.get("qos"):
            raise ValueError('PBS has no qos; set directives.qos, such as "-l qos={qos}"')
        return self


class TorqueQueueOptions(QueueOptions):
    """The settings of a queue on Torque. Its `partition` is one queue, which may route.

    These are the names for `directives`, with their defaults.

    - `partition`, `account`, `qos`: `-q {partition}`, `-A {account}`, `-l qos={qos}`.
    - `hosts`: `-l nodes={chunks}`. A set with no `per_host` is one chunk. `per_host` has no
      default.
    - `cpu`: `-l nodes=:ppn={cpus_per_chunk}`.
    - `memory`: `-l mem={total_memory_mb}mb`.
    - `gpus`: `-l nodes=:gpus={gpus_per_chunk}`, and the type as a host's property.
    - `walltime`: `-l walltime={seconds}`.
    """

    dialect = flags.TORQUE


def for_pbs(job: Job, queue: QueueOptions, paths: scripts.JobPaths, grace: float) -> Rendering:
    job.refuse("image", driver="pbs")
    own = {
        "qos": "",
        "hosts": "-l select={chunks}",
        "per_host": "-l place=scatter",
        "cpu": "-l select=:ncpus={cpus_per_chunk}",
        "memory": "-l select=:mem={memory_mb_per_chunk}mb",
        "gpus": "-l select=:ngpus={gpus_per_chunk}" + _typed(job, queue, ":gpu_type={gpu_type}"),
    }
    # Without -f, qsub leaves a process behind that submits the next jobs.
    return _render(job, queue, paths, grace, own, ["-f"], launch.ONE_AT_A_TIME)


def for_torque(job: Job, queue: QueueOptions, paths: scripts.JobPaths, grace: float) -> Rendering:
    job.refuse("image", driver="torque")
    # pbs_sched gives each chunk a host of its own, and may not give all of `procs`.
    job = dataclasses.replace(job, per_host=job.per_host or job.size)
    own = {
        "qos": "-l qos={qos}",
        "hosts": "-l nodes={chunks}",
        "cpu": "-l nodes=:ppn={cpus_per_chunk}",
        # pmem would limit each process to one CPU's share.
        "memory": "-l mem={total_memory_mb}mb",
        "gpus": "-l nodes=:gpus={gpus_per_chunk}" + _typed(job, queue, ":{gpu_type}"),
    }
    kill_delay = ["-K", str(math.ceil(grace) + launch.STOP_MARGIN)]
    return _render(job, queue, paths, grace, own, kill_delay, launch.ALL_AT_ONCE)


def fits_as_shell(path: str) -> bool:
    """Whether qsub takes it after -S."""
    return path.isascii() and not re.search(r"""[\s#@,"'\\]""", path)


def _typed(job: Job, queue: QueueOptions, template: str) -> str:
    return template if job.gpu_type and not queue.places_gpu_type() else ""


def _render(
    job: Job,
    queue: QueueOptions,
    paths: scripts.JobPaths,
    grace: float,
    own: dict[str, str],
    options: list[str],
    start_copies: str,
) -> Rendering:
    head = header.build(job, queue, _defaults(job, queue, own), _RESOURCE_VALUE)
    directives = [shlex.join(_rest(queue.flags_in(line), queue, paths)) for line in head.lines]
    directives += flags.joined(one for one in head.flags if flags.is_part(one, queue.dialect))
    script = paths.script(job.tag)
    # A signal would end the login shell that runs the script, and the job with it.
    is_shell = fits_as_shell(script) and not head.has("-S")
    command = (
        *("qsub", *options, *_rest(queue.read_flags(head.arguments), queue, paths)),
        *("-r", "n", "-N", scripts.job_name(job)),
        *(("-S", script) if is_shell else ()),
        *(() if head.has("-e") else ("-j", "oe")),
        *(() if head.has("-o") else ("-o", "/dev/null")),
        script,
    )
    # The scheduler hands output over only at the job's end, so the script always redirects it.
    start = scripts.Start.of(job, paths, "/", has_own_output=head.has("-o", "-e"))
    walltimes = [one.amount[1] for one in head.flags if one.name == "-l walltime" and one.amount]
    lines = [
        "#!/bin/bash -l",
        *(f"#PBS {directive}" for directive in directives if directive),
        *start.lines,
        *launch.lines(
            job,
            queue,
            paths,
            walltime=walltimes[-1] if walltimes else 0,
            grace=grace,
            start_copies=start_copies,
        ),
    ]
    return Rendering(command, "\n".join(lines) + "\n")


def _defaults(job: Job, queue: QueueOptions, own: dict[str, str]) -> dict[str, str]:
    values = scripts.values_for(job, queue)
    shared = {"partition": "-q {partition}", "account": "-A {account}"}
    templates = {**shared, **own, "walltime": "-l walltime={seconds}"}
    needs = {
        **{name: name in values for name in ("partition", "account", "qos", "gpus")},
        "per_host": (scripts.Shape.of(job).hosts or 0) > 1,
        "memory": "memory_mb" in values,
        "walltime": "seconds" in values,
    }
    return {name: template for name, template in templates.items() if needs.get(name, True)}


def _rest(written: list[Flag], queue: QueueOptions, paths: scripts.JobPaths) -> list[str]:
    """Gives the words of the flags that are not joined, with the paths of output in full."""

    def in_full(flag: Flag) -> Flag:
        if flag.kind != OUTPUT or ":" in flag.value:
            return flag
        return flag._replace(words=(flag.name, os.path.join(paths.cwd, flag.value)))

    return words_in(in_full(flag) for flag in written if not flags.is_part(flag, queue.dialect))
