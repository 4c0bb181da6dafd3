"""Drives Slurm through sbatch, squeue, scancel, sinfo and scontrol."""

import asyncio
import contextlib
import dataclasses
import os
import re
from collections.abc import Mapping, Sequence

from watchbill_server.drivers import DriverError, Handle, Host, Job, Observation, QueueLimits, Site
from watchbill_server.drivers.batch.driver import BatchDriver, Key, key_of
from watchbill_server.drivers.batch.scripts import tag_in
from watchbill_server.drivers.slurm import job_log, parse, script

_GONE = re.compile("Invalid job id|already complet")


class SlurmDriver(BatchDriver):
    """Tags a job by its name and comment. A handle's detail is the job's Slurm cluster."""

    QueueOptions = script.SlurmQueueOptions
    render_script = script.render
    parse_handle = parse.submitted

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

    async def verify(self, job: Job) -> None:
        await self._check(self.render(dataclasses.replace(job, preferred_hosts=())), "--test-only")

    async def hosts(self) -> list[Host]:
        stdout = await self._shell.output("sinfo", "--all", "--Node", parse.HOST_FORMAT)
        return parse.hosts(stdout, self._partitions())

    async def queue_limits(self) -> Mapping[str, QueueLimits]:
        stdout = await self._shell.output("sinfo", "--all", parse.PARTITION_FORMAT)
        return parse.limits(stdout, self._partitions())

    async def cancel(self, handle: Handle) -> None:
        if not handle.tag.startswith(self.site.tag_prefix) or not handle.job_id.isdecimal():
            return
        key = key_of(handle)
        cluster = handle.detail or self._live.get(key, handle).detail
        # With the name as a filter, a job that has been given the same id is left alone.
        name = f"--name={self._renamed.get(key, handle.tag)}"
        await self._shell.output("scancel", *_at(cluster), name, handle.job_id, ignore=_GONE)

    async def _is_listed(self, tag: str) -> bool:
        return any(tag_in(row.name) == tag for row in await self._rows(""))

    async def _list(self, expected: Mapping[Key, Handle]) -> list[Observation]:
        found: dict[Key, tuple[Handle, parse.JobRow]] = {}
        others = []
        for cluster in sorted({"", *(handle.detail for handle in expected.values())}):
            for row in await self._rows(cluster):
                if tag := self._tag_of(row, expected) or await self._tag_by_files(row, cluster):
                    found[tag, row.job_id] = Handle(tag, row.job_id, cluster), row
                elif not parse.has_ended(row):
                    others.append(Handle(tag_in(row.name), row.job_id))
        self._others = others
        self._renamed = {key: row.name for key, (_, row) in found.items() if row.name != key[0]}
        await self._drop_preferred_hosts(found)
        return [parse.observation(handle, row) for handle, row in found.values()]

    async def _explain(self, missing: Sequence[Handle]) -> list[Observation]:
        def from_log(handle: Handle) -> Observation:
            log = self._files.tail(handle.tag, "log", job_log.SEARCHED_BYTES)
            if log is None and self._files.tail(handle.tag, "ticket"):
                return job_log.never_ran(handle)
            return job_log.ending(handle, log or "")

        return await asyncio.to_thread(lambda: [from_log(handle) for handle in missing])

    def _tag_of(self, row: parse.JobRow, expected: Mapping[Key, Handle]) -> str:
        """Finds a job's tag: a new job needs it as both name and comment, a known job as one."""
        named, comment = tag_in(row.name), row.comment.removesuffix(script.PREFERRED_MARK)
        if named == comment and comment.startswith(self.site.tag_prefix):
            return comment if re.fullmatch("[a-z0-9-]+", comment) else ""
        return next((tag for tag in (named, comment) if (tag, row.job_id) in expected), "")

    async def _tag_by_files(self, row: parse.JobRow, cluster: str) -> str:
        """Finds the tag of a new job whose comment is the site's: its script or log has it too."""
        tag = tag_in(row.name)
        if parse.has_ended(row) or not tag.startswith(self.site.tag_prefix):
            return ""
        query = ("--all", "--states=all", f"--jobs={row.job_id}", "--Format=Command:|,StdOut:")
        paths = await self._shell.output("squeue", *_at(cluster), *query, ignore=_GONE)
        return tag if f"/{tag}.sh|" in paths or f"/{tag}.log" in paths else ""

    async def _drop_preferred_hosts(self, found: Mapping[Key, tuple[Handle, parse.JobRow]]) -> None:
        """Clears the --nodelist of pending jobs, since Slurm has no soft host constraint."""
        for handle, row in found.values():
            waits = row.state == "PENDING" and row.reason != "None"
            if waits and row.comment.endswith(script.PREFERRED_MARK):
                change = (f"JobId={handle.job_id}", "ReqNodeList=", f"Comment={handle.tag}")
                with contextlib.suppress(DriverError):  # The next poll tries again.
                    await self._shell.run("scontrol", *_at(handle.detail), "update", *change)

    async def _rows(self, cluster: str, *filters: str) -> list[parse.JobRow]:
        mine = ("--all", "--states=all", f"--user={os.getuid()}", *filters)
        stdout = await self._shell.output("squeue", *_at(cluster), *mine, parse.JOB_FORMAT)
        return parse.job_rows(stdout)


def _at(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
