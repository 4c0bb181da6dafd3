"""Builds a job's sbatch command and script. Nothing here does I/O."""

import re

from watchbill_server.drivers import Job, Rendering, common
from watchbill_server.drivers.batch import scripts
from watchbill_server.drivers.batch.options import BatchQueueOptions

PREFERRED_MARK = ",wish"
"""Follows the tag in the comment of a job whose --nodelist holds only preferred hosts."""

# Constraints, licences and generic resources have a syntax of their own.
_RESOURCE_VALUE = re.compile(r"[\w\[(][\w.:+@/,&|*()\[\]-]*", re.ASCII)


class SlurmQueueOptions(BatchQueueOptions):
    directive_names = (
        *("partition", "account", "qos", "hosts", "ranks", "per_host"),
        *("cpu", "memory", "gpus", "walltime"),
    )
    reserved_flags = (
        *("--job-name", "-J", "--comment", "--array", "-a", "--wait", "-W", "--wrap"),
        *("--requeue", "--test-only", "--output", "-o", "--error", "-e", "--chdir", "-D"),
        *("--clusters", "-M"),
    )


def render(job: Job, queue: SlurmQueueOptions, paths: scripts.JobPaths) -> Rendering:
    job.refuse("image", driver="slurm")
    directives = scripts.directives(job, queue, _defaults(job, queue), _RESOURCE_VALUE)
    preferred = common.preferred_hosts(job)[: scripts.Shape.of(job).hosts or job.size]
    if any(word.startswith(("--nodelist", "-w")) for word in (*directives, *queue.submit_args)):
        preferred = []
    if preferred:
        directives.append(f"--nodelist={','.join(preferred)}")
    command = (
        *("sbatch", *queue.submit_args, "--parsable", "--no-requeue"),
        *(f"--job-name={job.tag}", f"--comment={job.tag}{PREFERRED_MARK if preferred else ''}"),
        *(f"--chdir={paths.folder}", f"--output={job.tag}.log"),
    )
    lines = [
        "#!/bin/bash",
        *(f"#SBATCH {directive}" for directive in directives),
        # Directives end at the first command, so no line of the setup is read as one.
        "unset SLURM_JWT",
        *common.setup_lines(queue.setup),
        *_launch(job, scripts.runner_line(job, queue, paths, "SLURM_JOB_ID")),
    ]
    return Rendering(command, "\n".join(lines) + "\n")


def _defaults(job: Job, queue: SlurmQueueOptions) -> dict[str, str]:
    values = scripts.values_for(job, queue)
    has_hosts, is_set = "hosts" in values, job.size > 1
    memory = "--mem={memory_mb_per_host}M" if has_hosts else "--mem-per-cpu={memory_mb_per_cpu}M"
    needs = {
        "partition": ("partition" in values, "--partition={partition}"),
        "account": ("account" in values, "--account={account}"),
        "qos": ("qos" in values, "--qos={qos}"),
        "hosts": (has_hosts, "--nodes={hosts}"),
        "ranks": (True, "--ntasks={size}"),
        "per_host": (has_hosts and is_set, "--ntasks-per-node={per_host}"),
        "cpu": (True, "--cpus-per-task={cpus}"),
        "memory": ("memory_mb" in values, memory),
        "gpus": ("gpus" in values, "--gpus-per-task={gpus}" if is_set else "--gres=gpu:{gpus}"),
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
