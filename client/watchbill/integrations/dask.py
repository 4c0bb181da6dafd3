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
from watchbill.integrations._dask.jobqueue import JobQueueCluster
from watchbill.integrations._dask.jobqueue_header import pbs_header, sge_header, slurm_header

__all__ = ["PBSCluster", "SGECluster", "SLURMCluster", "WatchbillCluster"]


class SLURMCluster(JobQueueCluster):
    """Replaces dask-jobqueue's SLURMCluster, and takes its arguments and its jobqueue.yaml.

    If no service runs, it starts the personal one, which ends after 30 idle minutes.
    """

    _drivers, _section, _read_header = ("slurm",), "slurm", slurm_header


class SGECluster(JobQueueCluster):
    """Replaces dask-jobqueue's SGECluster, and takes its arguments and its jobqueue.yaml.

    If no service runs, it starts the personal one, which ends after 30 idle minutes.
    """

    _drivers, _section, _read_header = ("gridengine",), "sge", sge_header


class PBSCluster(JobQueueCluster):
    """Replaces dask-jobqueue's PBSCluster, on PBS or Torque, with its arguments and jobqueue.yaml.

    If no service runs, it starts the personal one, which ends after 30 idle minutes.
    """

    _drivers, _section, _read_header = ("pbs", "torque"), "pbs", pbs_header


class WatchbillCluster(NodeCluster):
    """Runs Dask's scheduler in this process, and its workers on nodes that this process owns.

    The arguments are dask-jobqueue's: each node has `cores` and `memory`, which its `processes`
    workers share. `server`, `token`, `ca`, `insecure` and `app` are those of watchbill.Client, and
    `options` those of any request, such as queue, walltime, account, gpus and env.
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
