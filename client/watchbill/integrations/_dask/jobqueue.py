"""What the replacements for dask-jobqueue's clusters share: their service, queue and job script."""

import asyncio
import contextlib
import math
import os
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

from distributed import Scheduler, Security

from watchbill._async_client import AsyncClient
from watchbill._convert import arguments
from watchbill._convert.arguments import checked, optional
from watchbill._errors import ConfigurationError, InvalidArgumentError, UnavailableError
from watchbill._results import Cluster, RequestCheck
from watchbill._shared.schedulers import TITLES, installed
from watchbill._start import start
from watchbill.integrations._dask.cluster import NodeCluster
from watchbill.integrations._dask.headers.directives import Header
from watchbill.integrations._dask.jobqueue_command import script_command, size_in_bytes
from watchbill.integrations._dask.jobqueue_config import read_settings

_IDLE_TIMEOUT = "30m"
_ARGUMENT_OF = {"directives": "job_extra_directives", "skip_directives": "job_directives_skip"}


class JobQueueCluster(NodeCluster):
    """Takes dask-jobqueue's arguments, and starts the personal service if there is no service."""

    _drivers: ClassVar[tuple[str, ...]]
    _section: ClassVar[str]
    """Its name in jobqueue.yaml."""
    _read_header: ClassVar[Callable[[Mapping[str, Any], Mapping[str, str]], Header]]

    def __init__(
        self,
        n_workers: int = 0,
        *,
        nanny: bool = True,
        protocol: str | None = None,
        security: Security | bool | None = None,
        scheduler_cls: type = Scheduler,
        config_name: str | None = None,
        name: str | None = None,
        silence_logs: str | int = "error",
        asynchronous: bool = False,
        loop: Any = None,
        pack: bool = False,
        **job_arguments: Any,
    ) -> None:
        settings = read_settings(self._section, config_name, job_arguments)
        security = Security.temporary() if security is True else security or None
        protocol = protocol or ("tls" if security else None)
        self._header = header = type(self)._read_header(settings, os.environ)
        if checked("pack", arguments.boolean, pack):
            header.options["pack"] = True
        self._submitted_script = ""
        command = script_command(
            settings, header.options, nanny=nanny, protocol=protocol, security=security
        )
        app = os.environ.get("WATCHBILL_APP", "").strip() or "dask-worker"
        if header.name not in ("", "dask-worker"):
            app = checked("job_name", arguments.name, header.name)
        if folder := optional("log_directory", arguments.path, settings["log_directory"]):
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError as error:
                message = f"log_directory: {folder} cannot be made: {error.strerror}; give another"
                raise InvalidArgumentError(message) from None
        # Users reach this dashboard through an SSH tunnel to localhost.
        scheduler = {"protocol": protocol, "dashboard_address": ":8787"}
        super().__init__(
            AsyncClient(app=app, outage_timeout=math.inf),
            command,
            n_workers=n_workers,
            scheduler_cls=scheduler_cls,
            scheduler_options=scheduler | (settings["scheduler_options"] or {}),
            interface=settings["interface"],
            security=security,
            silence_logs=silence_logs,
            name=name or type(self).__name__,
            asynchronous=asynchronous,
            loop=loop,
        )

    @property
    def job_name(self) -> str:
        """What each job's name starts with."""
        return self.app

    @property
    def job_header(self) -> str:
        """The job script's directives."""
        return "\n".join(re.findall(r"(?m)^#(?:SBATCH|PBS|\$) .*", self._submitted_script))

    def job_script(self) -> str:
        """Returns the script that the scheduler gets, and then the one that starts the workers."""
        address = self.scheduler.address if self.scheduler else "SCHEDULER"
        options: Any = self._command.node_options(address, f"{self.name}-0")
        *interpreter, _, script = options["command"]
        note = f"# The runner gets the following from the service, for {' '.join(interpreter)}."
        return "\n".join([self._submitted_script, note, *(options["setup"] or ()), script, ""])

    def scale(
        self,
        n: int | None = None,
        jobs: int = 0,
        memory: int | str | None = None,
        cores: int | None = None,
    ) -> Any:
        """Keeps enough jobs for `n` workers, or else `jobs`, and for `memory` and `cores`."""
        size = optional("memory", size_in_bytes, memory)
        return super().scale(n, jobs if n is None else 0, size, cores)

    async def _check(self) -> RequestCheck:
        clusters = [one for one in await self._clusters() if one.driver in self._drivers]
        if not clusters:
            titles = " or ".join(TITLES[driver] for driver in self._drivers)
            raise ConfigurationError(
                f"the service has no {titles} cluster; add one to its config, or "
                "stop it and unset WATCHBILL_SERVER, so that a personal service is started"
            )
        self._header.options["queue"] = _queue_for(self._header.partition, clusters)
        try:
            check = await super()._check()
        except InvalidArgumentError as error:
            field, colon, rest = str(error).partition(":")
            if field not in _ARGUMENT_OF:
                raise
            message = _ARGUMENT_OF[field] + colon + rest
            raise InvalidArgumentError(message, reason=error.reason) from None
        self._submitted_script = check.script
        return check

    async def _clusters(self) -> list[Cluster]:
        if not os.environ.get("WATCHBILL_SERVER", "").strip():
            with contextlib.suppress(UnavailableError):
                async with AsyncClient(wait_for_service=0) as probe:
                    return await probe.list_clusters()
            driver = next((one for one in installed() if one in self._drivers), self._drivers[0])
            await asyncio.to_thread(
                lambda: start(scheduler=driver, idle_timeout=_IDLE_TIMEOUT).close()
            )
        return await self._client.list_clusters()


def _queue_for(partition: str, clusters: list[Cluster]) -> str:
    """Returns the service's queue for a partition, or for the scheduler's default one."""
    clusters = sorted(clusters, key=lambda one: not any(q.is_default for q in one.queues))
    queues = [queue for cluster in clusters for queue in cluster.queues]
    if not partition:
        return next((queue.name for queue in queues if queue.is_default), clusters[0].name)
    named = [q.name for q in queues if partition in (q.name, q.name.partition("/")[2])]
    named += [q.name for q in queues if q.parameters.get("partition") == partition]
    if not named and "," in partition:
        first = partition.partition(",")[0].strip()
        warnings.warn(
            f"queue: jobs go to {first} alone, since no queue of the service has all of "
            f'{partition}. To use all, add a queue with partition = "{partition}" to its config.',
            stacklevel=2,
        )
        return _queue_for(first, clusters)
    # One that is not listed may be new, and the service then looks for it.
    return named[0] if named else f"{clusters[0].name}/{partition}"
