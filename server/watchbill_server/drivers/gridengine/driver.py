"""Drives Grid Engine through qsub, qstat, qdel, qhost, qconf and qacct."""

import asyncio
import contextlib
import dataclasses
import os
import pwd
import re
import time
from collections.abc import Collection, Mapping, Sequence

from watchbill_server.drivers import (
    DriverError,
    Handle,
    Host,
    Job,
    JobState,
    Observation,
    QueueLimits,
    Rendering,
    Site,
)
from watchbill_server.drivers.batch.driver import BatchDriver, Key, key_of
from watchbill_server.drivers.batch.failures import FailurePatterns
from watchbill_server.drivers.batch.scripts import exports, tag_in
from watchbill_server.drivers.gridengine import parse, script
from watchbill_server.reasons import NodeReason

_GONE = re.compile("do(es)? not exist|already in deletion")
_DETAILS_EVERY = 12
"""Polls between `qstat -j` queries for why jobs wait, which cost more than a listing."""
_MOST_DETAILS = 500
_ACCOUNTING_LAG = 20.0
"""By default, qmaster writes its accounting file every 15 s."""


class GridEngineDriver(BatchDriver):
    """Tags a job by its name and by a variable in its context."""

    QueueOptions = script.GridEngineQueueOptions
    render_script = script.render
    parse_handle = parse.submitted

    programs = ("qsub", "qstat", "qdel", "qhost", "qconf", "qacct")
    unwanted_variables = re.compile(
        r"SGE_(?!(ROOT|CELL|CLUSTER_NAME|QMASTER_PORT|EXECD_PORT|CERTFILE|KEYFILE)$).*|QRSH_.*"
        r"|JOB_(ID|NAME|SCRIPT)|N(SLOTS|HOSTS|QUEUES)|PE|PE_HOSTFILE|QUEUE|REQUEST|REQNAME"
        r"|RESTARTED|ARC"
    )
    failures = FailurePatterns(
        not_sent=r"got select error \(Connection refused\)|unable to contact qmaster",
        no_answer="commlib error|unable to send message to|failed receiving gdi request",
        at_limit=r"only \d+ jobs are allowed per",
        closed="JSV temporarily rejected|reject due to timeout",
    )

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._details: dict[str, parse.Fields] = {}
        self._polls_since_details = _DETAILS_EVERY
        self._known_ends: dict[Key, Observation] = {}
        self._missing_since: dict[Key, float] = {}

    async def verify(self, job: Job) -> None:
        rendering = self.render(dataclasses.replace(job, preferred_hosts=()))
        if "\n#$ -w e\n" in rendering.script:
            await self._check(rendering, "-w", "v")

    async def would_run(self, job: Job) -> bool:
        rendering = self.render(dataclasses.replace(job, preferred_hosts=()))
        said = await self._check(rendering, "-w", "v")
        # The check assumes an empty cluster, and so ignores memory that is only a load value.
        needed = (job.memory_bytes or 0) * min(job.per_host or 1, job.size)
        has_memory = any(needed <= host.total_memory_bytes for host in await self.hosts())
        return has_memory and "verification: found" in said

    async def hosts(self) -> list[Host]:
        views = {
            name: parse.QueueView(
                queue.partition_for(name), queue.memory_resource, queue.gpu_resource
            )
            for name, queue in self.site.queues.items()
        }
        gpus = {view.gpu_resource for view in views.values()} - {""}
        wanted = {"slots", *gpus, *(view.memory_resource for view in views.values())} - {""}
        stdout = await self._shell.output("qhost", "-xml", "-q", "-F", ",".join(sorted(wanted)))
        # qhost has only what is left of a resource.
        names = parse.hosts_with(stdout, gpus)
        configs = await asyncio.gather(*(self._shell.run("qconf", "-se", name) for name in names))
        return parse.hosts(stdout, views, {n: c.out for n, c in zip(names, configs, strict=True)})

    async def queue_limits(self) -> Mapping[str, QueueLimits]:
        partitions = self._partitions()
        names = sorted(set(partitions.values()) - {""})
        stdout = await asyncio.gather(*(self._shell.run("qconf", "-sq", name) for name in names))
        longest = dict(zip(names, (parse.longest_walltime(one.out) for one in stdout), strict=True))
        return {queue: QueueLimits(longest.get(name)) for queue, name in partitions.items()}

    async def _still_ours(self, handles: Sequence[Handle]) -> list[Handle]:
        described = await self._describe([handle.job_id for handle in handles])
        return [
            handle
            for handle in handles
            if (details := described.get(handle.job_id))
            and (
                parse.has_tag(details, handle.tag)
                or tag_in(details.get("job_name", "")) == handle.tag
            )
        ]

    async def _cancel_all(self, handles: Sequence[Handle]) -> None:
        await self._run_cancel("qdel", *(handle.job_id for handle in handles), gone=_GONE)
        for handle in handles:
            cancelled = Observation(handle, JobState.ENDED, reason=NodeReason.CANCELLED)
            self._known_ends.setdefault(key_of(handle), cancelled)

    def _files_for(self, job: Job, rendering: Rendering) -> dict[str, str]:
        return {**super()._files_for(job, rendering), "env": exports(self._shell.env)}

    async def _is_listed(self, tag: str) -> bool:
        return any(row.name == tag for row in await self._rows())

    async def _list(self, expected: Mapping[Key, Handle]) -> list[Observation]:
        tags = {job_id: tag for tag, job_id in expected}
        rows, others = [], []
        for row in await self._rows():
            if row.name.startswith(self.site.tag_prefix) or row.job_id in tags:
                rows.append(row)
            else:
                others.append(Handle(row.name, row.job_id))
        self._others = others
        await self._update_details(rows, expected)
        found, errored = {}, []
        for row in rows:
            details = self._details.get(row.job_id, {})
            # Anyone can copy a name. Once a job is known, it may lose its name or its context.
            for tag in {row.name, tags.get(row.job_id, row.name)}:
                is_known = tag == row.name and (tag, row.job_id) in expected
                if is_known or (
                    tag.startswith(self.site.tag_prefix) and parse.has_tag(details, tag)
                ):
                    handle = Handle(tag, row.job_id)
                    found[handle] = parse.observation(handle, row.state, details)
                    if "E" in row.state:
                        errored.append(found[handle])
        await asyncio.gather(*map(self._delete_errored, errored))
        self._known_ends = {
            key: self._known_ends[key] for key in self._known_ends.keys() & expected
        }
        return list(found.values())

    async def _update_details(self, rows: Sequence[parse.JobRow], known: Collection[Key]) -> None:
        details = {row.job_id: self._details.get(row.job_id, {}) for row in rows}
        unverified = [r for r in rows if (r.name, r.job_id) not in known and not details[r.job_id]]
        unverified += [
            r for r in rows if "E" in r.state and "error reason" not in details[r.job_id]
        ]
        asked = [row.job_id for row in unverified]
        # A job that waits at two polls in a row has been looked at by the scheduler.
        waiting = [row.job_id for row in rows if row.state == "qw" and row.job_id in self._details]
        is_new = any("scheduling info" not in details[job_id] for job_id in waiting[:_MOST_DETAILS])
        self._polls_since_details += 1
        if waiting and self._polls_since_details >= (3 if is_new else _DETAILS_EVERY):
            asked, self._polls_since_details = asked + waiting[:_MOST_DETAILS], 0
        for first in range(0, len(asked), _MOST_DETAILS):
            described = await self._describe(asked[first : first + _MOST_DETAILS])
            details.update({i: {"scheduling info": "", **one} for i, one in described.items()})
        self._details = details

    async def _delete_errored(self, seen: Observation) -> None:
        """Deletes a job in the error state, where it would wait for ever."""
        failed = Observation(seen.handle, JobState.ENDED, seen.scheduler_reason)
        self._known_ends[key_of(seen.handle)] = failed
        with contextlib.suppress(DriverError):  # The next poll tries again.
            await self.cancel(seen.handle)

    async def _explain(self, missing: Sequence[Handle]) -> list[Observation]:
        """Finds how unlisted jobs ended. One counts as running while qacct may yet say why."""
        seen = [self._known_ends[key_of(one)] for one in missing if key_of(one) in self._known_ends]
        others = [one for one in missing if key_of(one) not in self._known_ends]
        from_files = await asyncio.to_thread(lambda: {one: self._from_files(one) for one in others})
        now, before = time.monotonic(), self._missing_since
        self._missing_since = {key: before.get(key, now) for key in map(key_of, others)}
        accounts = None
        for handle, (notes, ending) in from_files.items():
            if not ending:
                accounts = await self._accounts() if accounts is None else accounts
                is_overdue = now - self._missing_since[key_of(handle)] > _ACCOUNTING_LAG
                account = accounts.get(handle.job_id, {} if is_overdue else None)
                ending = parse.ending(handle, notes, account)
            seen.append(ending or Observation(handle, JobState.RUNNING))
        return seen

    def _from_files(self, handle: Handle) -> tuple[str, Observation | None]:
        """Reads the notes that a job's script wrote, and the job's end if its files show it."""
        if self._files.tail(handle.tag, "log") is None:
            # Only qdel takes a waiting job away. But with no ticket here, its log is elsewhere.
            reason = NodeReason.CANCELLED if self._files.tail(handle.tag, "ticket") else ""
            return "", Observation(handle, JobState.ENDED, reason=reason)
        notes = self._files.tail(handle.tag, f"notes.{handle.job_id}") or ""
        return notes, parse.ending(handle, notes, None)

    async def _rows(self) -> list[parse.JobRow]:
        """Lists the account's jobs, with their apps taken off their names."""
        user = pwd.getpwuid(os.getuid()).pw_name
        stdout = await self._shell.output("qstat", "-xml", "-s", "prs", "-u", user)
        return [row._replace(name=tag_in(row.name)) for row in parse.job_rows(stdout)]

    async def _describe(self, job_ids: Sequence[str]) -> dict[str, parse.Fields]:
        stdout = await self._shell.output("qstat", "-j", ",".join(job_ids), ignore=_GONE)
        return parse.records(stdout, "job_number")

    async def _accounts(self) -> dict[str, parse.Fields]:
        """Reads the last day's accounting records. Not every site lets a login node do so."""
        with contextlib.suppress(DriverError):
            pattern = f"*{self.site.tag_prefix}*"
            result = await self._shell.run("qacct", "-E", "-d", "1", "-j", pattern)
            return parse.records(result.out, "jobnumber")
        return {}
