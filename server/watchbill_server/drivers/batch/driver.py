"""Submitting, and keeping track of jobs and their files, whatever the scheduler."""

import asyncio
import dataclasses
import os
import re
import shutil
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import ClassVar

from watchbill.runner.environment import inheritable
from watchbill_server.drivers.batch.files import JobFiles
from watchbill_server.drivers.batch.options import BatchOptions
from watchbill_server.drivers.batch.scripts import Places, Shape
from watchbill_server.drivers.batch.shell import (
    AT_ONCE,
    CommandResult,
    NotStartedError,
    RateLimiter,
    Shell,
)
from watchbill_server.drivers.interface import (
    Driver,
    DriverError,
    Handle,
    Job,
    JobState,
    Observation,
    RefusedError,
    Rendering,
    Site,
)

Key = tuple[str, str]
"""A job's tag and id."""

# These describe the host or the job that the service itself was started in.
_OF_THIS_PLACE = re.compile(
    r"TMPDIR|TMP|HOSTNAME|ENVIRONMENT|OLDPWD|PWD|XDG_RUNTIME_DIR|PMIX?_.*"
    r"|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK"
)


def key_of(handle: Handle) -> Key:
    return handle.tag, handle.job_id


class BatchDriver(Driver):
    Options = BatchOptions
    parallel_submits = AT_ONCE
    foreign_poll_interval = 1.0

    programs: ClassVar[tuple[str, ...]]
    """The first three submit, list and cancel. Jobs can be run without the rest."""
    unwanted_variables: ClassVar[re.Pattern[str]]
    """Those that describe another job, or change what the scheduler's commands do."""
    no_answer: ClassVar[re.Pattern[str]]
    """Found in a failed submit's words if the scheduler was not heard from."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        options: BatchOptions = site.options
        self.poll_interval, self.settle_time = options.poll_interval, options.settle_time
        env = {
            name: value
            for name, value in inheritable(os.environ).items()
            if not (_OF_THIS_PLACE.fullmatch(name) or self.unwanted_variables.fullmatch(name))
        }
        folder = options.folder / "watchbill-jobs" if options.folder else site.folder
        self._commands = Shell({**env, **options.env}, options.command_timeout)
        self._places = Places(folder.absolute(), os.getcwd())
        self._files = JobFiles(self._places.folder, site.tag_prefix)
        self._pace = RateLimiter(options.submit_rate, options.submit_burst)
        self._submitting: set[str] = set()
        self._live: dict[Key, Handle] = {}
        self._ended: dict[Key, Observation] = {}
        self._others: list[Handle] = []
        """The account's other live jobs, by name, as `_list` last saw them."""

    @abstractmethod
    def _handle(self, tag: str, said: str) -> Handle | None:
        """From what the submit command printed."""

    @abstractmethod
    async def _is_listed(self, tag: str) -> bool: ...

    @abstractmethod
    async def _list(self, expected: Mapping[Key, Handle]) -> list[Observation]:
        """Every job of ours that the scheduler lists."""

    async def _explain(self, missing: Sequence[Handle]) -> list[Observation]:
        """What became of jobs that the scheduler no longer lists."""
        return [Observation(handle, JobState.ENDED) for handle in missing]

    def _files_for(self, job: Job, rendering: Rendering) -> dict[str, str]:
        return {"ticket": job.ticket}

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

    async def submit(self, job: Job) -> Handle:
        self._submitting.add(job.tag)
        try:
            await self._pace.turn()
            if job.preferred_hosts and (wished := await self._with_free_hosts(job)):
                try:
                    return await self._submit(wished)
                except RefusedError:
                    pass  # The wish may be the cause.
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
        for one in await asyncio.to_thread(self._clear_up, fresh, in_use):
            ended[key_of(one.handle)] = one
        self._ended = ended
        return [*live.values(), *ended.values()]

    def _missing(self, programs: Sequence[str]) -> list[str]:
        path = self._commands.env.get("PATH")
        return [name for name in programs if not shutil.which(name, path=path)]

    async def _check(self, rendering: Rendering, *flags: str) -> None:
        """Runs the submit command with the flags that make it a trial."""
        answer = await self._commands.run(*rendering.command, *flags, stdin=rendering.script)
        if answer.status:
            raise (RefusedError if self._is_verdict(answer) else DriverError)(answer.words)

    async def _submit(self, job: Job) -> Handle:
        rendering = self.render(job)
        files = self._files_for(job, rendering)
        try:
            await asyncio.to_thread(self._files.write, job.tag, files)
            answer = await self._commands.run(*rendering.command, stdin=rendering.script)
        except OSError as error:
            words = f"{self._places.folder} cannot be written to: {error.strerror}. Check `folder`."
        except NotStartedError as error:
            words = str(error)
        else:
            if not answer.status and (handle := self._handle(job.tag, answer.out)):
                self._live[key_of(handle)] = handle
                return handle
            # A site's wrapper can fail after the real command has worked, so words are no proof.
            if not self._is_verdict(answer) or await self._is_listed(job.tag):
                raise DriverError(answer.words)
            words = answer.words
        await asyncio.to_thread(self._files.remove, job.tag, files)
        raise RefusedError(words)

    def _is_verdict(self, answer: CommandResult) -> bool:
        said = (answer.err + answer.out).strip()
        return 0 < answer.status < 124 and bool(said) and not self.no_answer.search(said)

    async def _with_free_hosts(self, job: Job) -> Job | None:
        """The job, wishing only for hosts that have room for it now, if any has."""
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
        wished = tuple(name for name in job.preferred_hosts if name in free)
        return dataclasses.replace(job, preferred_hosts=wished) if wished else None

    def _partitions(self) -> dict[str, str]:
        return {name: queue.partition_for(name) for name, queue in self.site.queues.items()}

    def _clear_up(self, ended: Sequence[Observation], in_use: set[str]) -> list[Observation]:
        """Gives ended jobs their output, and removes the files that no job needs."""
        told = [dataclasses.replace(one, output=self._output(one)) for one in ended]
        self._files.sweep(
            live=in_use,
            ended={one.handle.tag for one in ended},
            patience=self.settle_time + self.site.options.command_timeout,
        )
        return told

    def _output(self, ended: Observation) -> str:
        output = self._files.tail(ended.handle.tag, "log")
        if output is None and ended.scheduler_reason and not ended.reason:
            return (
                f"The job left no output in {self._places.folder}. If the compute hosts cannot "
                "write there, set the cluster's `folder` to one that they share."
            )
        return output or ""
