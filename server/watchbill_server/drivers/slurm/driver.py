"""Drives Slurm through sbatch, squeue, scancel, sinfo and scontrol."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Mapping

from watchbill_server.drivers.batch.driver import BatchDriver, Key, key_of
from watchbill_server.drivers.interface import (
    DriverError,
    Handle,
    Host,
    Job,
    Observation,
    QueueLimits,
    Rendering,
    Site,
)
from watchbill_server.drivers.slurm import parse, script

_ALREADY_GONE = re.compile("Invalid job id|already complet")


class SlurmDriver(BatchDriver):
    """A job has its tag as both name and comment. A handle's detail is its Slurm cluster."""

    QueueOptions = script.SlurmQueueOptions

    programs = ("sbatch", "squeue", "scancel", "sinfo", "scontrol")
    unwanted_variables = re.compile(
        r"(?!SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)$)"
        r"(SLURMD?|SBATCH|SRUN|SALLOC|SQUEUE|SCANCEL|SINFO|SCONTROL)_.*"
    )
    no_answer = re.compile(
        r"timed? ?out|unable to contact|zero bytes|connect|communicat|socket|unexpected"
        r"|temporarily|standby|transport|protocol|send/recv|message (send|receive)",
        re.IGNORECASE,
    )

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._renamed: dict[Key, str] = {}

    def render(self, job: Job) -> Rendering:
        return script.render(job, self.site.queues[job.queue], self._places)

    async def verify(self, job: Job) -> None:
        await self._check(self.render(dataclasses.replace(job, preferred_hosts=())), "--test-only")

    async def hosts(self) -> list[Host]:
        said = await self._commands.output("sinfo", "--all", "--Node", parse.HOST_FORMAT)
        return parse.hosts(said, self._partitions())

    async def queue_limits(self) -> Mapping[str, QueueLimits]:
        said = await self._commands.output("sinfo", "--all", parse.PARTITION_FORMAT)
        return parse.limits(said, self._partitions())

    async def cancel(self, handle: Handle) -> None:
        if not handle.tag.startswith(self.site.tag_prefix) or not handle.job_id.isdecimal():
            return
        key = key_of(handle)
        cluster = handle.detail or self._live.get(key, handle).detail
        # With the name as a filter, a job that has been given the same id is left alone.
        name = f"--name={self._renamed.get(key, handle.tag)}"
        answer = await self._commands.run("scancel", *_at(cluster), name, handle.job_id)
        if answer.status and not _ALREADY_GONE.search(answer.err):
            raise DriverError(answer.words)

    def _handle(self, tag: str, said: str) -> Handle | None:
        return parse.submitted(tag, said)

    async def _is_listed(self, tag: str) -> bool:
        return bool(await self._rows("", f"--name={tag}"))

    async def _list(self, expected: Mapping[Key, Handle]) -> list[Observation]:
        found: dict[Key, tuple[Handle, parse.JobRow]] = {}
        others = []
        for cluster in sorted({"", *(handle.detail for handle in expected.values())}):
            for row in await self._rows(cluster):
                if tag := self._tag_of(row, expected):
                    found[tag, row.job_id] = Handle(tag, row.job_id, cluster), row
                elif not parse.has_ended(row):
                    others.append(Handle(row.name, row.job_id))
        self._others = others
        self._renamed = {key: row.name for key, (_, row) in found.items() if row.name != key[0]}
        await self._drop_wishes(found)
        return [parse.observation(handle, row) for handle, row in found.values()]

    def _tag_of(self, row: parse.JobRow, expected: Mapping[Key, Handle]) -> str:
        """Anyone can copy a name. Once a job is known, it may lose its name or its comment."""
        comment = row.comment.removesuffix(script.WISH)
        if row.name == comment and comment.startswith(self.site.tag_prefix):
            return comment if re.fullmatch("[a-z0-9-]+", comment) else ""
        return next((tag for tag in (row.name, comment) if (tag, row.job_id) in expected), "")

    async def _drop_wishes(self, found: Mapping[Key, tuple[Handle, parse.JobRow]]) -> None:
        """Slurm has only required hosts, so a job that has to wait is freed of them."""
        for handle, row in found.values():
            waits = row.state == "PENDING" and row.reason != "None"
            if waits and row.comment.endswith(script.WISH):
                change = (f"JobId={handle.job_id}", "ReqNodeList=", f"Comment={handle.tag}")
                with contextlib.suppress(DriverError):  # The next poll tries again.
                    await self._commands.run("scontrol", *_at(handle.detail), "update", *change)

    async def _rows(self, cluster: str, *filters: str) -> list[parse.JobRow]:
        mine = ("--all", "--states=all", f"--user={os.getuid()}", *filters)
        said = await self._commands.output("squeue", *_at(cluster), *mine, parse.JOB_FORMAT)
        return parse.job_rows(said)


def _at(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
