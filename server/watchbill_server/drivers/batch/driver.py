"""The base of the batch drivers: submits job scripts, and tracks the jobs and their files."""

import asyncio
import dataclasses
import errno
import os
import re
import secrets
import shutil
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, ClassVar

from aiolimiter import AsyncLimiter

from watchbill.runner.environment import inheritable
from watchbill_server.drivers import (
    Driver,
    DriverError,
    Handle,
    Job,
    JobState,
    NoAnswerError,
    Observation,
    RefusedError,
    Rendering,
    Site,
    TryLaterError,
)
from watchbill_server.drivers.batch.cancels import MOST_AT_ONCE, CancelBatcher
from watchbill_server.drivers.batch.failures import FailurePatterns, NotSentError
from watchbill_server.drivers.batch.options import BatchOptions
from watchbill_server.drivers.batch.scripts import JobPaths, Shape
from watchbill_server.drivers.batch.shell import AT_ONCE, NotStartedError, Shell, ShortageError
from watchbill_server.drivers.job_files import JobFiles

Key = tuple[str, str]
"""A job's tag and id."""

# These describe the host or the job that the service itself was started in.
_HOST_VARIABLES = re.compile(
    r"TMPDIR|TMP|HOSTNAME|ENVIRONMENT|OLDPWD|PWD|XDG_RUNTIME_DIR|PMIX?_.*"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)
_OUTAGES = (errno.EIO, errno.ENOTCONN, errno.EHOSTDOWN, errno.ESTALE, errno.ETIMEDOUT)
"""What a network file system answers while its server is away. Nodes wait for it to return."""


def key_of(handle: Handle) -> Key:
    return handle.tag, handle.job_id


class BatchDriver(Driver):
    Options = BatchOptions
    honours = Driver.honours | {"directives", "skip_directives", "gpu_type", "stop_grace"}
    parallel_submits = AT_ONCE
    parallel_cancels = MOST_AT_ONCE
    foreign_poll_interval = 1.0

    programs: ClassVar[tuple[str, ...]]
    """The first three submit, list and cancel. Jobs can be run without the rest."""
    unwanted_variables: ClassVar[re.Pattern[str]]
    """Variables not passed on: they describe another job, or change the scheduler's commands."""
    failures: ClassVar[FailurePatterns]
    render_script: ClassVar[Callable[[Job, Any, JobPaths], Rendering]]
    parse_handle: ClassVar[Callable[[str, str], Handle | None]]
    """Makes a handle from a tag and the submit command's stdout."""
    job_id_pattern: ClassVar[re.Pattern[str]] = re.compile(r"\d+")
    """A runner reports its job's id, so any other is never given to a command."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        options: BatchOptions = site.options
        self.poll_interval, self.settle_time = options.poll_interval, options.settle_time
        env = {
            name: value
            for name, value in inheritable(os.environ).items()
            if not (_HOST_VARIABLES.fullmatch(name) or self.unwanted_variables.fullmatch(name))
        }
        folder = options.folder / "watchbill-jobs" if options.folder else site.folder
        self._shell = Shell({**env, **options.env}, options.command_timeout)
        self._paths = JobPaths(folder.absolute(), os.getcwd())
        self.shared_folder = self._paths.folder
        self._files = JobFiles(self._paths.folder, site.tag_prefix)
        burst = options.submit_burst
        self._limiter = AsyncLimiter(burst, burst / options.submit_rate)
        self._in_order = asyncio.Lock()
        self._cancels = CancelBatcher(self._still_ours, self._cancel_all)
        self._submitting: set[str] = set()
        self._live: dict[Key, Handle] = {}
        self._ended: dict[Key, Observation] = {}
        self._others: list[Handle] = []
        """The account's other live jobs, by name, as `_list` last saw them."""

    @abstractmethod
    async def _is_listed(self, tag: str) -> bool: ...

    @abstractmethod
    async def _list(self, expected: Mapping[Key, Handle]) -> list[Observation]:
        """Lists this cluster's jobs from the scheduler, and notes the rest in `_others`."""

    @abstractmethod
    async def _still_ours(self, handles: Sequence[Handle]) -> list[Handle]:
        """Asks which jobs are alive and carry their tags, since an id may be another's by now."""

    @abstractmethod
    async def _cancel_all(self, handles: Sequence[Handle]) -> None: ...

    async def _explain(self, missing: Sequence[Handle]) -> list[Observation]:
        """Finds out how jobs ended that the scheduler no longer lists."""
        return [Observation(handle, JobState.ENDED) for handle in missing]

    def _files_for(self, job: Job, rendering: Rendering) -> dict[str, str]:
        return {"ticket": job.ticket, "sh": rendering.script}

    def warnings(self) -> list[str]:
        missing = self._missing(self.programs)
        if not missing:
            return []
        return [
            f"The cluster {self.site.cluster} needs commands that are not on the service's PATH: "
            f"{', '.join(missing)}. Start the service on a login node, with them on its PATH."
        ]

    def missing_prerequisite(self) -> str:
        return " ".join(self.warnings()) if self._missing(self.programs[:3]) else ""

    async def foreign_jobs(self) -> Collection[Handle]:
        return self._others

    def render(self, job: Job) -> Rendering:
        return type(self).render_script(job, self.site.queues[job.queue], self._paths)

    async def submit(self, job: Job) -> Handle:
        self._submitting.add(job.tag)
        try:
            async with self._in_order:  # The limiter alone lets a new submit pass a waiting one.
                await self._limiter.acquire()
            if job.preferred_hosts and (preferred := await self._with_free_hosts(job)):
                try:
                    return await self._submit(preferred)
                except RefusedError:
                    pass  # The preferred hosts may be the cause.
            return await self._submit(dataclasses.replace(job, preferred_hosts=()))
        finally:
            self._submitting.discard(job.tag)

    async def observe(self, known: Collection[Handle]) -> list[Observation]:
        ours = {key_of(one): one for one in known if one.tag.startswith(self.site.tag_prefix)}
        expected = {**ours, **self._live}
        seen = {key_of(one.handle): one for one in await self._list(expected)}
        missing = [expected[key] for key in expected.keys() - seen.keys() - self._ended.keys()]
        seen.update((key_of(one.handle), one) for one in await self._explain(missing))
        live = {key: one for key, one in seen.items() if one.state is not JobState.ENDED}
        ended = {k: v for k, v in self._ended.items() if (k in ours or k in seen) and k not in live}
        fresh = [seen[key] for key in seen.keys() - live.keys() - ended.keys()]
        # What was submitted during the query is not in it.
        newer = {key: self._live[key] for key in self._live.keys() - expected.keys() - seen.keys()}
        self._live = {**newer, **{key: one.handle for key, one in live.items()}}
        in_use = {tag for tag, _ in self._live} | self._submitting
        for one in await asyncio.to_thread(self._clean_up, fresh, in_use):
            ended[key_of(one.handle)] = one
        self._ended = ended
        return [*live.values(), *ended.values()]

    async def cancel(self, handle: Handle) -> None:
        is_id = self.job_id_pattern.fullmatch(handle.job_id)
        if is_id and handle.tag.startswith(self.site.tag_prefix):
            await self._cancels.cancel(handle)

    async def _run_cancel(self, *command: str, gone: re.Pattern[str]) -> None:
        """Runs a cancel command. It is no failure that a job has ended already."""
        result = await self._shell.run(*command)
        if result.status and not gone.search(result.out + result.err):
            error = self.failures.error_of(result)
            is_away = isinstance(error, NotSentError | NoAnswerError)
            raise (NoAnswerError if is_away else DriverError)(result.message)

    def _never_ran(self, handle: Handle) -> bool:
        """Whether a job has left no output. With no ticket here, its output is elsewhere."""
        has_ticket = bool(self._files.tail(handle.tag, "ticket"))
        return has_ticket and self._files.tail(handle.tag, "log", 0) is None

    def _missing(self, programs: Sequence[str]) -> list[str]:
        path = self._shell.env.get("PATH")
        return [name for name in programs if not shutil.which(name, path=path)]

    async def _check(self, rendering: Rendering, *flags: str) -> str:
        """Runs the submit command with `flags` that make it a dry run, and returns what it says."""
        # Dry runs that overlap may have the same tag.
        tag = f"{self.site.tag_prefix}trial-{secrets.token_hex(5)}"
        try:
            await asyncio.to_thread(self._files.write, tag, {"sh": rendering.script})
            result = await self._shell.run(*rendering.command[:-1], *flags, self._paths.script(tag))
        except OSError as error:
            raise self._cannot_write(error) from None
        finally:
            await asyncio.to_thread(self._files.remove, tag, ["sh"])
        if result.status:
            raise self.failures.error_of(result)
        return result.message

    async def _submit(self, job: Job) -> Handle:
        rendering = self.render(job)
        files = self._files_for(job, rendering)
        try:
            await asyncio.to_thread(self._files.write, job.tag, files)
            result = await self._shell.run(*rendering.command)
        except OSError as error:
            failure: DriverError = self._cannot_write(error)
        except NotStartedError as error:
            failure = (TryLaterError if isinstance(error, ShortageError) else RefusedError)(
                str(error)
            )
        else:
            if not result.status and (handle := type(self).parse_handle(job.tag, result.out)):
                self._live[key_of(handle)] = handle
                return handle
            failure = self.failures.error_of(result)
            if not isinstance(failure, RefusedError):
                raise failure
            # A site's wrapper can fail after the real command has worked, so check the listing too.
            if not isinstance(failure, NotSentError) and await self._is_listed(job.tag):
                raise DriverError(result.message)
        await asyncio.to_thread(self._files.remove, job.tag, files)
        raise failure

    def _cannot_write(self, error: OSError) -> RefusedError:
        message = f"{self._paths.folder} cannot be written to: {error.strerror}. Check `folder`."
        return (TryLaterError if error.errno in _OUTAGES else RefusedError)(message)

    async def _with_free_hosts(self, job: Job) -> Job | None:
        """Narrows the job's preferred hosts to those with room now. None if none has room."""
        shape = Shape.of(job)
        ranks = shape.per_host or 1
        try:
            hosts = await self.hosts()
        except DriverError:
            return None
        free = {
            host.name
            for host in hosts
            if host.available
            and job.queue in host.queues
            and host.free_cpu >= shape.cpus * ranks
            and host.free_gpus >= job.gpus * ranks
            and host.free_memory_bytes >= (job.memory_bytes or 0) * ranks
        }
        preferred = tuple(name for name in job.preferred_hosts if name in free)
        return dataclasses.replace(job, preferred_hosts=preferred) if preferred else None

    def _partitions(self) -> dict[str, str]:
        return {name: queue.partition_for(name) for name, queue in self.site.queues.items()}

    def _clean_up(self, ended: Sequence[Observation], in_use: set[str]) -> list[Observation]:
        """Gives ended jobs their output, and removes the files that no job needs."""
        with_output = [dataclasses.replace(one, output=self._output(one)) for one in ended]
        self._files.sweep(
            live=in_use,
            ended={one.handle.tag for one in ended},
            timeout=self.settle_time + self.site.options.command_timeout,
        )
        return with_output

    def _output(self, ended: Observation) -> str:
        output = self._files.tail(ended.handle.tag, "log")
        if output is None and ended.scheduler_reason and not ended.reason:
            return (
                f"The job left no output in {self._paths.folder}. If the compute hosts cannot "
                "write there, set the cluster's `folder` to one that they share."
            )
        return output or ""
