"""Drives PBS or Torque through qsub, qstat, qdel and pbsnodes."""

import asyncio
import os
import pwd
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import ClassVar

from watchbill._shared.schedulers import TITLES
from watchbill_server.drivers import (
    DriverError,
    Handle,
    Host,
    Job,
    Observation,
    QueueLimits,
    RefusedError,
    Rendering,
    Site,
    TryLaterError,
)
from watchbill_server.drivers.batch import scripts
from watchbill_server.drivers.batch.driver import BatchDriver, Key
from watchbill_server.drivers.batch.failures import FailurePatterns
from watchbill_server.drivers.batch.shell import CommandResult
from watchbill_server.drivers.pbs import discovery, hosts, parse, script
from watchbill_server.reasons import NodeReason

_GONE = re.compile("Unknown Job Id|nonexistent job id|Job has finished|invalid for state of job")
_IDS_AT_ONCE = 200
_REFRESH_EVERY = 4
"""Polls between queries for what changes within a state: why a job waits, and when it will end."""
_MOST_REFRESHED = 100


class _Driver(BatchDriver):
    """Tags a job by its name and by its script's path.

    A poll is one table of the account's jobs, which has only numbers and states. A job's record is
    read when its state changes, and a job is gone only once the server has said so of its id.
    """

    parse_handle = parse.submitted
    job_id_pattern = parse.JOB_ID

    programs = ("qsub", "qstat", "qdel", "pbsnodes")
    unwanted_variables = re.compile(
        r"PBS_((O|NUM|ARRAY|QSTAT)_.*|JOB.*|V?NODE.*|ARRAYID|TASKNUM|MOMPORT|QUEUE|ENVIRONMENT|NP"
        r"|WALLTIME|GPUFILE|MICFILE|VERSION|DPREFIX)|NCPUS|OMP_NUM_THREADS"
    )
    failures = FailurePatterns(
        not_sent="(?i)cannot connect to (default |specified )?server|not connect to trqauthd",
        no_answer="End of File|Premature end of message|Protocol failure|Communication failure"
        "|Time out|Connection (reset|timed out)",
        at_limit="Maximum number of jobs|would exceed .*limit",
        closed="Queue is not enabled|currently too busy|Server shutting down",
        # They exit with the low byte of an error's number.
        unclear_statuses=range(124, 144),
    )

    name: ClassVar[str]
    exit_statuses: ClassVar[Mapping[int, str]]
    """The reason for each that the scheduler gives a job which it ends."""
    in_one_request: ClassVar[tuple[str, ...]] = ()
    """qstat's flags for that. It then says nothing of the ids that it does not know."""
    render_job: ClassVar[Callable[[Job, script.QueueOptions, scripts.JobPaths, float], Rendering]]
    make_host: ClassVar[Callable[[str, parse.Fields, tuple[str, ...]], Host]]

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._is_right_scheduler = False
        self._records: dict[str, tuple[str, parse.JobRecord]] = {}
        """By number, with the state that each was read for. The one read longest ago is first."""
        self._polls = 0

    def warnings(self) -> list[str]:
        folder = str(self._paths.folder)
        if self._missing(self.programs) or script.fits_as_shell(folder):
            return super().warnings()
        return [
            f"When {TITLES[self.name]} ends or signals a job of the cluster {self.site.cluster}, "
            f"its command is killed at once, since qsub -S cannot be given {folder!r}. "
            "Set the cluster's `folder` to a path of plain letters, with no spaces or quotes."
        ]

    def render(self, job: Job) -> Rendering:
        queue = self.site.queues[job.queue]
        return type(self).render_job(
            job, queue, self._paths, job.stop_grace or self.site.stop_grace
        )

    async def verify(self, job: Job) -> None:
        """qsub has no dry run, so this only checks that the queue takes jobs."""
        if not (partition := self._partitions()[job.queue]):
            return
        result = await self._shell.run("qstat", "-Q", "-f", partition)
        if result.status:
            raise self.failures.error_of(result)
        if any(one.get("enabled") != "True" for one in parse.records("qstat", result.out).values()):
            raise TryLaterError(f"The queue {partition} is not enabled.")

    async def would_run(self, job: Job) -> bool:
        """The hosts do not show the GPUs of a site that has its own resource for them."""
        return bool(job.gpus) and "gpus" in self.site.queues[job.queue].directives

    async def submit(self, job: Job) -> Handle:
        await self._require_right_scheduler()
        return await super().submit(job)

    async def hosts(self) -> list[Host]:
        await self._require_right_scheduler()
        stdout = await self._shell.output("pbsnodes", "-a", ignore=discovery.NO_HOSTS)
        found, queues = parse.records("pbsnodes", stdout), tuple(sorted(self.site.queues))
        return [type(self).make_host(name, fields, queues) for name, fields in found.items()]

    async def queue_limits(self) -> Mapping[str, QueueLimits]:
        found = parse.records("qstat", await self._shell.output("qstat", "-Q", "-f"))
        partitions = self._partitions().items()
        return {queue: hosts.limits(found.get(name, {})) for queue, name in partitions}

    def _files_for(self, job: Job, rendering: Rendering) -> dict[str, str]:
        return {**super()._files_for(job, rendering), "env": scripts.exports(self._shell.env)}

    async def _is_listed(self, tag: str) -> bool:
        new = [number for number in await self._states() if number not in self._records]
        records = [*(await self._read(new)).values(), *(one for _, one in self._records.values())]
        return any(record.named_tag == tag for record in records)

    async def _list(self, expected: Mapping[Key, Handle]) -> list[Observation]:
        states, tags = await self._states(), {job_id: tag for tag, job_id in expected}
        await self._update_records(states, tags)
        found, others = [], []
        for state, record in self._records.values():
            tag, known = record.named_tag, tags.get(record.job_id)
            if known and record.has_tag(known):
                tag = known
            elif not (tag.startswith(self.site.tag_prefix) and tag in record.scripts):
                others.append(Handle(tag, record.job_id))
                continue
            found.append(parse.observation(Handle(tag, record.job_id), state, record.fields))
        self._others = others
        return found

    async def _update_records(self, states: Mapping[str, str], ours: Collection[str]) -> None:
        kept = {n: entry for n, entry in self._records.items() if states.get(n) == entry[0]}
        self._records, self._polls = kept, self._polls + 1
        wanted = [number for number in states if number not in kept]
        if not self._polls % _REFRESH_EVERY:
            # A running job's end seldom changes.
            is_all = not self._polls % (_REFRESH_EVERY * 3)
            stale = (
                n for n, (s, one) in kept.items() if one.job_id in ours and (is_all or s != "R")
            )
            wanted += list(stale)[:_MOST_REFRESHED]
        for first in range(0, len(wanted), _IDS_AT_ONCE):
            for number, record in (await self._read(wanted[first : first + _IDS_AT_ONCE])).items():
                kept.pop(number, None)
                if number in states:
                    kept[number] = states[number], record

    async def _explain(self, missing: Sequence[Handle]) -> list[Observation]:
        records = await self._find(missing)
        return await asyncio.to_thread(lambda: [self._fate(h, records[h]) for h in missing])

    def _fate(self, handle: Handle, record: parse.JobRecord | None) -> Observation:
        fields = record.fields if record else {}
        if record and not record.has_ended:
            return parse.observation(handle, fields.get("job_state", ""), fields)
        notes = self._files.tail(handle.tag, f"notes.{handle.job_id}") or ""
        never_ran = self._never_ran(handle)
        return parse.ending(handle, fields, notes, self.exit_statuses, never_ran=never_ran)

    async def _still_ours(self, handles: Sequence[Handle]) -> list[Handle]:
        found = await self._find(handles)
        return [handle for handle, record in found.items() if record and not record.has_ended]

    async def _cancel_all(self, handles: Sequence[Handle]) -> None:
        await self._run_cancel("qdel", *(handle.job_id for handle in handles), gone=_GONE)

    async def _states(self) -> dict[str, str]:
        await self._require_right_scheduler()
        user = pwd.getpwuid(os.getuid()).pw_name
        return parse.states(await self._shell.output("qstat", "-u", user))

    async def _read(self, ids: Sequence[str]) -> dict[str, parse.JobRecord]:
        """Reads the records of jobs that were just listed. One that has ended may have none."""
        if not ids:
            return {}
        found = parse.job_records((await self._qstat(*self.in_one_request, *ids)).out)
        # An answer that is cut short between two records looks whole.
        return found | await self._ask_for_each([one for one in ids if one not in found])

    async def _find(self, handles: Sequence[Handle]) -> dict[Handle, parse.JobRecord | None]:
        """Reads each job's record, or None if it has none."""
        found = await self._ask_for_each(sorted({handle.job_id for handle in handles}))
        records = ((handle, found.get(parse.number_of(handle.job_id))) for handle in handles)
        return {h: record if record and record.has_tag(h.tag) else None for h, record in records}

    async def _ask_for_each(self, ids: Sequence[str]) -> dict[str, parse.JobRecord]:
        """Reads records by number. Raises if a job has none, unless the server says it is gone."""
        found: dict[str, parse.JobRecord] = {}
        for first in range(0, len(ids), _IDS_AT_ONCE):
            asked = ids[first : first + _IDS_AT_ONCE]
            result = await self._qstat(*asked)
            found.update(parse.job_records(result.out))
            # With job history off, -x would hide the live jobs too.
            if ended := parse.jobs_in_history(result.err):
                found.update(parse.job_records((await self._qstat("-x", *ended)).out))
            gone = parse.unknown_jobs(result.err) | set(map(parse.number_of, ended))
            if left := set(map(parse.number_of, asked)) - found.keys() - gone:
                raise DriverError(f"qstat said nothing of job {min(left)}. {result.err.strip()}")
        return found

    async def _qstat(self, *words: str) -> CommandResult:
        result = await self._shell.run("qstat", "-f", *words, env=parse.IN_UTC)
        if result.status and not _GONE.search(result.err):
            raise DriverError(result.message)
        return result

    async def _require_right_scheduler(self) -> None:
        """Each takes some of the other's arguments, and then does the wrong thing."""
        if self._is_right_scheduler or self._missing(["qstat"]):
            return
        result = await self._shell.run("qstat", "--version")
        if (right := parse.driver_for(result.out + result.err) or self.name) != self.name:
            raise RefusedError(
                f"The qstat on the service's PATH is that of {TITLES[right]}. "
                f'Set driver = "{right}" for the cluster {self.site.cluster}.'
            )
        self._is_right_scheduler = not result.status


class PbsDriver(_Driver):
    QueueOptions = script.PbsQueueOptions
    render_job = script.for_pbs
    make_host = hosts.of_pbs
    name = "pbs"
    in_one_request = ("-E",)
    exit_statuses: ClassVar[Mapping[int, str]] = {
        -29: NodeReason.WALLTIME,
        **dict.fromkeys((-26, -27), NodeReason.OUT_OF_MEMORY),
        **dict.fromkeys((-4, -14, -20), NodeReason.HOST_FAILED),
    }


class TorqueDriver(_Driver):
    QueueOptions = script.TorqueQueueOptions
    render_job = script.for_torque
    make_host = hosts.of_torque
    name = "torque"
    exit_statuses: ClassVar[Mapping[int, str]] = {
        -11: NodeReason.WALLTIME,
        -10: NodeReason.OUT_OF_MEMORY,
        -4: NodeReason.HOST_FAILED,
    }
