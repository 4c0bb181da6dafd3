"""Drives Slurm through sbatch, squeue, scancel, sinfo and scontrol."""

import asyncio
import contextlib
import dataclasses
import os
import pwd
import re
from collections.abc import Mapping, Sequence

from watchbill_server.drivers import (
    DriverError,
    Handle,
    Host,
    Job,
    Observation,
    QueueLimits,
    Rendering,
    TryLaterError,
)
from watchbill_server.drivers.batch.driver import BatchDriver, Key, key_of
from watchbill_server.drivers.batch.failures import FailurePatterns
from watchbill_server.drivers.batch.scripts import tag_in
from watchbill_server.drivers.slurm import job_log, parse, script

_GONE = re.compile("Invalid job id|already complet")


class SlurmDriver(BatchDriver):
    """Tags a job by its name and comment. A handle's detail is the job's Slurm cluster.

    At a site that rewrites the name, a job whose submit had no answer is found only when it starts.
    """

    QueueOptions = script.SlurmQueueOptions
    render_script = script.render
    parse_handle = parse.submitted

    programs = ("sbatch", "squeue", "scancel", "sinfo", "scontrol")
    unwanted_variables = re.compile(
        r"(?!SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)$)"
        r"(SLURMD?|SBATCH|SRUN|SALLOC|SQUEUE|SCANCEL|SINFO|SCONTROL)_.*"
    )
    failures = FailurePatterns(
        not_sent=r"slurm controller \(connect failure\)|in standby mode|Munge encode failed"
        "|Could not establish a configuration source",
        no_answer="Unable to contact slurm controller|Socket timed out|Zero Bytes were transmitted"
        r"|Communication \w+ failure|Message (send|receive) failure|Unexpected (message|missing)"
        "|Protocol authentication error|Transport endpoint|Connection (reset|refused|timed out)",
        at_limit="(Max|Grp)SubmitJob|Resource temporarily unavailable|Unable to create job record",
        closed="Required (partition|node) not available|System submissions disabled"
        "|operation is presently disabled|Requested nodes are busy",
    )

    async def verify(self, job: Job) -> None:
        await self._check(self.render(dataclasses.replace(job, preferred_hosts=())), "--test-only")

    async def would_run(self, job: Job) -> bool:
        rendering = self.render(dataclasses.replace(job, preferred_hosts=()))
        try:
            partition = parse.tested_partition(await self._check(rendering, "--test-only"))
        except TryLaterError:
            partition = None
        # --test-only accepts a job that is too long for its partition, which then pends for ever.
        stdout = await self._shell.output("sinfo", "--all", parse.PARTITION_FORMAT)
        where = {job.queue: partition} if partition else self._partitions()
        longest = parse.limits(stdout, where).get(job.queue, QueueLimits()).max_walltime
        if longest and (job.walltime or 0) > longest:
            return await self._lifts_time_limit(rendering, was_accepted=bool(partition))
        # With no verdict, a GPU job may be one that is routed. If not, its submit is refused.
        return bool(partition or job.gpus)

    async def hosts(self) -> list[Host]:
        stdout = await self._shell.output("sinfo", "--all", "--Node", parse.HOST_FORMAT)
        return parse.hosts(stdout, self._partitions())

    async def queue_limits(self) -> Mapping[str, QueueLimits]:
        stdout = await self._shell.output("sinfo", "--all", parse.PARTITION_FORMAT)
        return parse.limits(stdout, self._partitions())

    async def _still_ours(self, handles: Sequence[Handle]) -> list[Handle]:
        ours = []
        for cluster, wanted in self._by_cluster(handles).items():
            rows = (row for row in await self._rows(cluster) if not parse.has_ended(row))
            keys = {(self._tag_of(row, wanted), row.job_id) for row in rows}
            ours += [handle for key, handle in wanted.items() if key in keys]
        return ours

    async def _cancel_all(self, handles: Sequence[Handle]) -> None:
        # With any filter, such as --name, scancel would fetch the whole job table.
        for cluster, wanted in self._by_cluster(handles).items():
            ids = (handle.job_id for handle in wanted.values())
            await self._run_cancel("scancel", *_at(cluster), *ids, gone=_GONE)

    def _by_cluster(self, handles: Sequence[Handle]) -> dict[str, dict[Key, Handle]]:
        groups: dict[str, dict[Key, Handle]] = {}
        for handle in handles:
            cluster = handle.detail or self._live.get(key_of(handle), handle).detail
            groups.setdefault(cluster, {})[key_of(handle)] = handle
        return groups

    async def _lifts_time_limit(self, rendering: Rendering, *, was_accepted: bool) -> bool:
        config = await self._shell.output("scontrol", "show", "config")
        if was_accepted and parse.enforces_partition_limits(config):
            return True
        show = ("sacctmgr", "--noheader", "--parsable2", "show")
        lifting = parse.lifting_qos(await self._shell.output(*show, "qos", "format=Name,Flags"))
        if named := parse.named_qos(rendering):
            return named in lifting
        user = f"user={pwd.getpwuid(os.getuid()).pw_name}"
        stdout = await self._shell.output(*show, "association", user, "format=DefaultQOS,QOS")
        return bool(lifting & parse.default_qos(stdout))

    async def _is_listed(self, tag: str) -> bool:
        return any(tag_in(row.name) == tag for row in await self._rows(""))

    async def _list(self, expected: Mapping[Key, Handle]) -> list[Observation]:
        found: dict[Key, tuple[Handle, parse.JobRow]] = {}
        others, tags = [], {job_id: tag for tag, job_id in expected}
        for cluster in sorted({"", *(handle.detail for handle in expected.values())}):
            for row in await self._rows(cluster):
                # With its name cut off, a row may be ours. That must not count as gone.
                unread = "" if row.name else tags.get(row.job_id, "")
                tag = (
                    self._tag_of(row, expected) or unread or await self._tag_by_files(row, cluster)
                )
                if tag:
                    found[tag, row.job_id] = Handle(tag, row.job_id, cluster), row
                elif not parse.has_ended(row):
                    others.append(Handle(tag_in(row.name), row.job_id))
        self._others = others
        await self._drop_preferred_hosts(found)
        return [parse.observation(handle, row) for handle, row in found.values()]

    async def _explain(self, missing: Sequence[Handle]) -> list[Observation]:
        def from_log(handle: Handle) -> Observation:
            if self._never_ran(handle):
                return job_log.never_ran(handle)
            log = self._files.tail(handle.tag, "log", job_log.SEARCHED_BYTES)
            return job_log.ending(handle, log or "")

        return await asyncio.to_thread(lambda: [from_log(handle) for handle in missing])

    def _tag_of(self, row: parse.JobRow, expected: Mapping[Key, Handle]) -> str:
        """Finds a job's tag: a new job needs it as both name and comment, a known job as one."""
        named, comment = tag_in(row.name), row.comment.removesuffix(script.PREFERRED_MARK)
        if named == comment and comment.startswith(self.site.tag_prefix):
            return comment if re.fullmatch("[a-z0-9-]+", comment) else ""
        # A | or a line break in one field moves the rest, so the tag may be in any of them.
        tags = re.findall(f"{re.escape(self.site.tag_prefix)}[a-z0-9-]+", "|".join(row))
        return next((tag for tag in tags if (tag, row.job_id) in expected), "")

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
        stdout = await self._shell.output(
            "squeue", *_at(cluster), *mine, parse.JOB_FORMAT, env=parse.UNIX_TIMES
        )
        rows = parse.job_rows(stdout)
        if "--sibling" not in filters and any(row.state == parse.REVOKED for row in rows):
            # A sibling in the federation has the job. --federation may still show only this row.
            return parse.without_copies(await self._rows(cluster, *filters, "--sibling"))
        return rows


def _at(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []
