"""Builds a job's sbatch command and script. Nothing here does I/O."""

import re
from collections.abc import Iterable

from watchbill_server.drivers import Job, Rendering, common
from watchbill_server.drivers.batch import header, scripts
from watchbill_server.drivers.batch.flags import Flag
from watchbill_server.drivers.batch.options import BatchQueueOptions
from watchbill_server.drivers.slurm import flags

PREFERRED_MARK = ",wish"
"""Follows the tag in the comment of a job whose --nodelist holds only preferred hosts."""

# Constraints, licences and generic resources have a syntax of their own.
_RESOURCE_VALUE = re.compile(r"[\w\[(][\w.:+@/,&|*()\[\]-]*", re.ASCII)

# Slurm sets SLURM_JOB_END_TIME from 23.02.
_DEADLINE = r"""export WATCHBILL_DEADLINE=${SLURM_JOB_END_TIME:-$(
  SLURM_TIME_FORMAT=%s timeout 5 scontrol show job "$SLURM_JOB_ID" 2>/dev/null |
    sed -n 's/^ *StartTime=.* EndTime=\([0-9]*\).*/\1/p')}"""


class SlurmQueueOptions(BatchQueueOptions):
    """The settings of a queue on Slurm.

    These are the names for `directives`, with their defaults.

    - `partition`, `account`, `qos`: `--partition={partition}`, `--account={account}`,
      `--qos={qos}`.
    - `hosts`, `ranks`, `per_host`: `--nodes={hosts}`, `--ntasks={size}`,
      `--ntasks-per-node={per_host}`. If the last host has fewer ranks, also
      `--distribution=plane={per_host}`; each host still needs room for `per_host`.
    - `cpu`: `--cpus-per-task={cpus}`.
    - `memory`: `--mem={memory_mb_per_host}M`. For a set with no `per_host`,
      `--mem-per-cpu={memory_mb_per_cpu}M`.
    - `gpus`: `--gres=gpu:{gpus_per_host}`. For a set with no `per_host`, `--gpus-per-task={gpus}`.
      A request's `gpu_type` goes before the number, unless a line of yours has `{gpu_type}`.
    - `walltime`: `--time={minutes}`.
    - `comment`: the job's tag, on the command line.

    Several `--gres` are joined into one. A resource's value may also hold `,&|*()[]`, as
    constraints do.
    """

    directive_names = (
        *("partition", "account", "qos", "hosts", "ranks", "per_host"),
        *("cpu", "memory", "gpus", "walltime", "comment"),
    )
    directive_prefix = "#SBATCH"

    def read_flags(self, words: Iterable[str]) -> list[Flag]:
        return flags.read(words)


def render(job: Job, queue: SlurmQueueOptions, paths: scripts.JobPaths) -> Rendering:
    job.refuse("image", driver="slurm")
    head = header.build(job, queue, _defaults(job, queue), _RESOURCE_VALUE)
    directives, arguments = [*head.lines], [*head.arguments]
    is_argument = any(flag.name == "--gres" for flag in flags.read(arguments))
    (arguments if is_argument else directives).extend(flags.merged_gres(head.flags))
    start = scripts.Start.of(job, paths, "\\", has_own_output=head.has("--output", "--error"))
    arguments += ["--parsable", "--no-requeue", f"--job-name={scripts.job_name(job)}"]
    if not (head.has("--comment") or "comment" in queue.directives):
        preferred = common.preferred_hosts(job)[: scripts.Shape.of(job).hosts or job.size]
        if is_marked := bool(preferred) and not head.has("--nodelist", "--nodefile"):
            directives.append(f"--nodelist={','.join(preferred)}")
        arguments.append(f"--comment={job.tag}{PREFERRED_MARK if is_marked else ''}")
    arguments.append(f"--chdir={start.folder}")
    if not head.has("--output"):
        arguments.append(f"--output={start.output.replace('%', '%%')}")
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        # Directives end at the first command, so no line of the setup is read as one.
        "unset SLURM_JWT",
        *start.lines,
        _DEADLINE,
        *common.setup_lines(queue),
        *_launch(job, scripts.runner_line(job, queue, paths, "SLURM_JOB_ID")),
    ]
    return Rendering(("sbatch", *arguments, paths.script(job.tag)), "\n".join(lines) + "\n")


def _defaults(job: Job, queue: SlurmQueueOptions) -> dict[str, str]:
    values = scripts.values_for(job, queue)
    has_hosts, is_set = "hosts" in values, job.size > 1
    memory = "--mem={memory_mb_per_host}M" if has_hosts else "--mem-per-cpu={memory_mb_per_cpu}M"
    per_host = "--ntasks-per-node={per_host}"
    kind = "{gpu_type}:" if job.gpu_type and not queue.places_gpu_type() else ""
    # Asked for by the task, a rank's GPUs are hidden from its neighbours, which breaks NCCL.
    gpus = f"--gres=gpu:{kind}{{gpus_per_host}}" if has_hosts else f"--gpus-per-task={kind}{{gpus}}"
    if job.size % (scripts.Shape.of(job).per_host or 1):
        # Alone, that is only a maximum, and Slurm would spread the ranks evenly.
        per_host += " --distribution=plane={per_host}"
    needs = {
        "partition": ("partition" in values, "--partition={partition}"),
        "account": ("account" in values, "--account={account}"),
        "qos": ("qos" in values, "--qos={qos}"),
        "hosts": (has_hosts, "--nodes={hosts}"),
        "ranks": (True, "--ntasks={size}"),
        "per_host": (has_hosts and is_set, per_host),
        "cpu": (True, "--cpus-per-task={cpus}"),
        "memory": ("memory_mb" in values, memory),
        "gpus": ("gpus" in values, gpus),
        "walltime": ("minutes" in values, "--time={minutes}"),
    }
    return {name: template for name, (needed, template) in needs.items() if needed}


def _launch(job: Job, runner: str) -> list[str]:
    if job.size == 1:
        # With no step of ours, the job starts sooner and its command can call srun itself.
        return [f"exec {runner}"]
    return [
        # Some releases of srun do not take the CPUs of each task from the job.
        f"exec srun --ntasks={job.size} --kill-on-bad-exit=1 --wait=0 --export=ALL \\",
        '  ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} \\',
        """  /bin/sh -c 'exec "$@" --rank "$SLURM_PROCID"' rank \\""",
        f"  {runner}",
    ]
