"""Dask clusters whose workers are watchbill's nodes."""

# ruff: noqa: E402

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from watchbill.integrations import _versions

_versions.DASK.check()

from distributed import Scheduler, Security

from watchbill._async_client import AsyncClient
from watchbill._convert.arguments import PathText, Seconds
from watchbill.integrations._dask.cluster import NodeCluster
from watchbill.integrations._dask.command import worker_command
from watchbill.integrations._dask.headers.pbs import pbs_header
from watchbill.integrations._dask.headers.sge import sge_header
from watchbill.integrations._dask.headers.slurm import slurm_header
from watchbill.integrations._dask.jobqueue import JobQueueCluster

__all__ = ["PBSCluster", "SGECluster", "SLURMCluster", "WatchbillCluster"]


class SLURMCluster(JobQueueCluster):
    """Replaces dask-jobqueue's SLURMCluster, and takes its arguments and its jobqueue.yaml.

    If no service answers and `WATCHBILL_SERVER` is not set, it starts the personal one, which ends
    after 30 minutes with no live node, member or open call.

    The arguments mean what they do in dask-jobqueue 0.9. So `walltime="30"` is minutes on Slurm and
    seconds elsewhere, and `memory="8G"` is decimal while `job_mem="8G"` is binary.

    - For the job: `queue`, `walltime`, `job_name`, `log_directory`, `job_extra_directives` and
      `job_directives_skip`. On Slurm, also `account`, `job_cpu` and `job_mem`.
    - For its script: `shebang`, `job_script_prologue` and `job_script_epilogue`.
    - For the workers: `cores`, `memory`, `processes`, `nanny`, `python`, `worker_command`,
      `worker_extra_args`, `local_directory` and `death_timeout`.
    - For the cluster: `n_workers`, `interface`, `protocol`, `security`, `shared_temp_directory`,
      `scheduler_options`, `scheduler_cls`, `config_name`, `name`, `silence_logs`, `asynchronous`
      and `loop`.
    - Only in watchbill: `pack`, which runs many jobs' workers in one job that is sized for them.
      Other directives go to that job as they are.
    - Old names, which work with a warning: `extra`, `job_extra`, `env_extra`, `header_skip`, and
      `project` on Slurm and PBS.

    These things differ from dask-jobqueue:

    - Directives get their long names, `--mem-per-cpu` becomes `--mem`, and a plain number of GPUs
      becomes `--gres`.
    - `SBATCH_ACCOUNT`, `SBATCH_PARTITION`, `SBATCH_QOS`, `SBATCH_TIMELIMIT`, `SBATCH_RESERVATION`
      and `SBATCH_CONSTRAINT` count as they do for sbatch. Other `SBATCH_*` variables do not.
    - `job_name` takes letters, digits and `._-`, and the job's name only starts with it.
    - `log_directory`, `-o` and `-e` give one file with both streams, named as for `-e`, without the
      scheduler's own messages. Slurm's patterns are `%j`, `%J`, `%A`, `%x`, `%u` and `%N` (the
      host's address).
    - Workers get the program's variables on every scheduler, with no `-V`, apart from those that
      describe its host, job or terminal.
    - Nothing is written to `shared_temp_directory`, since keys need no file.
    - A `queue` that lists several partitions uses the first, with a warning, and a wildcard is
      refused. To use either, give the service a queue with that `partition`.
    - It refuses `job_cls`, more `processes` than `cores`, job arrays, `--requeue`, `--hold`,
      `--comment`, `--clusters`, and any directive that would hide a job or evade a queue's limits.
    """

    _drivers, _section, _read_header = ("slurm",), "slurm", slurm_header


class SGECluster(JobQueueCluster):
    """Replaces dask-jobqueue's SGECluster, and takes its arguments and its jobqueue.yaml.

    It works as `SLURMCluster` does, and also takes `project` and `resource_spec`. `cores` and
    `memory` ask the scheduler for nothing, so give `-pe` and your site's memory resource.
    """

    _drivers, _section, _read_header = ("gridengine",), "sge", sge_header


class PBSCluster(JobQueueCluster):
    """Replaces dask-jobqueue's PBSCluster, on PBS or Torque, with its arguments and jobqueue.yaml.

    It works as `SLURMCluster` does, and also takes `account` (or `PBS_ACCOUNT`) and
    `resource_spec`. It asks for one chunk's CPUs, memory and GPUs in the syntax of whichever
    scheduler is there.
    """

    _drivers, _section, _read_header = ("pbs", "torque"), "pbs", pbs_header


class WatchbillCluster(NodeCluster):
    """Runs Dask's scheduler in this process, and its workers on nodes that this process owns.

    It refuses a node that its queue could never hold, and dask-jobqueue's arguments for the job
    script. On IPv6, a worker's own dashboard is on localhost, since Dask takes no such address.

    - `n_workers`: How many workers to ask for at once.
    - `cores`: Cores for each node, which its workers share.
    - `memory`: Memory for each node, which its workers share.
    - `processes`: Workers on each node. Default: about the square root of `cores`.
    - `nanny`: Whether workers have a nanny. Without one, a node has one worker.
    - `python`: The workers' interpreter. Default: this program's. If it names no file on the host,
      it is split into words, as in `apptainer exec IMAGE python`.
    - `interface`: The network interface of the workers and the scheduler. By default, each listens
      on the address that leads to the service, or a worker on its queue's `interface`.
    - `protocol`: Dask's protocol. Default: `tcp`, or `tls` with `security`.
    - `security`: Dask's TLS settings. `True` makes keys for this cluster alone.
    - `death_timeout`: How long a worker tries to reach the scheduler.
    - `local_directory`: Where workers spill. `~` and variables are replaced on the host.
    - `log_directory`: A folder on the host for each node's log, as `APP-NODE.log`.
    - `worker_extra_args`: Further flags for `dask worker`. A variable that is set on the host is
      replaced, unless it is in single quotes, and its value is never split.
    - `job_script_prologue`: Shell lines that run before the worker, such as `module load`.
    - `scheduler_options`: For Dask's `Scheduler`, such as `host`, `port` and `dashboard_address`.
    - `name`, `silence_logs`, `asynchronous`, `loop`: As for any Dask cluster.
    - `server`, `token`, `ca`, `insecure`: As for `watchbill.Client`.
    - `app`: The app that `watchbill ls` lists the nodes under. Default: `WATCHBILL_APP`, or else a
      new name.
    - `**options`: Those of any request, such as `queue`, `walltime`, `account`, `gpus` and `env`.
      `cpu` and `memory_bytes` size the job apart from its workers.
    """

    def __init__(
        self,
        n_workers: int = 0,
        *,
        cores: int = 1,
        memory: int | str | None = None,
        processes: int | None = None,
        nanny: bool = True,
        python: PathText | None = None,
        interface: str | None = None,
        protocol: str | None = None,
        security: Security | bool | None = None,
        death_timeout: Seconds | None = 60,
        local_directory: PathText | None = None,
        log_directory: PathText | None = None,
        worker_extra_args: Sequence[str] | None = None,
        job_script_prologue: Sequence[str] | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        name: str | None = None,
        silence_logs: str | int = "error",
        asynchronous: bool = False,
        loop: Any = None,
        server: str | Sequence[str] | None = None,
        token: str | None = None,
        ca: PathText | None = None,
        insecure: bool | None = None,
        app: str | None = None,
        **options: Any,
    ) -> None:
        security = Security.temporary() if security is True else security or None
        protocol = protocol or ("tls" if security and security.require_encryption else None)
        command = worker_command(
            cores=cores,
            memory=memory,
            processes=processes,
            nanny=nanny,
            python=python,
            interface=interface,
            protocol=protocol,
            security=security,
            death_timeout=death_timeout,
            local_directory=local_directory,
            log_directory=log_directory,
            worker_extra_args=worker_extra_args,
            job_script_prologue=job_script_prologue,
            options=options,
        )
        unique = f"dask-{os.urandom(4).hex()}"
        app = app or os.environ.get("WATCHBILL_APP", "").strip() or unique
        client = AsyncClient(
            server, token=token, ca=ca, insecure=insecure, app=app, outage_timeout=math.inf
        )
        super().__init__(
            client,
            command,
            n_workers=n_workers,
            scheduler_cls=Scheduler,
            scheduler_options={"protocol": protocol, **(scheduler_options or {})},
            interface=interface,
            security=security,
            silence_logs=silence_logs,
            name=name or unique,
            asynchronous=asynchronous,
            loop=loop,
        )
