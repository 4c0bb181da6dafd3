"""Simulates a cluster, for tests and planning. It starts no process; its faults are scripted."""

import asyncio
import json
import math
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from watchbill._shared.toml import Table
from watchbill._shared.values import parse_duration
from watchbill_server.drivers import (
    Capabilities,
    Driver,
    DriverError,
    Handle,
    Host,
    Job,
    JobState,
    Observation,
    RefusedError,
    Rendering,
    Site,
    Wait,
)
from watchbill_server.drivers.dummy.hosts import Hosts, Shape
from watchbill_server.reasons import NodeReason

# An ended job stays listed this long, so that a handle recorded late is not adopted as a live job.
_REMEMBERED_SECONDS = 10.0


def _parse_pattern(text: str) -> str:
    if not re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9._-]{0,24})?\{n\}[A-Za-z0-9._-]{0,25}", text):
        raise ValueError(
            f"{text[:100]!r} is not a pattern; write a short name with {{n}} in it once, "
            "such as node-{n}"
        )
    return text


def _parse_delay(value: str | float) -> float:
    return 0.0 if re.fullmatch(r"\s*0+(\.0*)?\s*s?\s*", str(value)) else parse_duration(value)


_Pattern = Annotated[str, AfterValidator(_parse_pattern)]
_Delay = Annotated[float, BeforeValidator(_parse_delay)]
_Every = Annotated[int, Field(ge=0)]
"""Picks the jobs whose number, counted from 1, is a multiple of this. 0 picks none."""


class DummyOptions(Table):
    """The settings of a simulated cluster.

    Jobs are numbered from 1 as they are submitted. A key such as `fail_every = 5` picks every fifth
    job, and 0 picks none.
    """

    hosts: Annotated[int, Field(ge=1, le=100_000)] = 4
    """The number of hosts, up to 100,000."""
    slots: Annotated[int, Field(ge=1, le=100_000)] = 8
    """The slots of each host, up to 100,000. A rank takes one for each CPU, rounded up."""
    gpus: Annotated[int, Field(ge=0, le=100_000)] = 8
    """The GPUs of each host, up to 100,000."""
    host_pattern: _Pattern = "host-{n}"
    """The hosts' names. `{n}` counts from 1."""
    job_pattern: _Pattern = "job-{n}"
    """The jobs' ids. `{n}` is the job's number."""
    submit_delay: _Delay = 0
    """How long a submit takes."""
    start_delay: _Delay = 0
    """The least time that a job is queued."""
    stop_delay: _Delay = 0
    """How long a running job takes to end once it is cancelled."""
    refuse_every: _Every = 0
    """Picks the jobs whose submit is refused."""
    ambiguous_every: _Every = 0
    """Picks the jobs that are taken, although their submit gives an error."""
    fail_every: _Every = 0
    """Picks the jobs that exit with code 1."""
    fail_after: _Delay = 0
    """How long such a job runs before it fails. With 0 it is never seen running."""
    unknown_every: _Every = 0
    """Picks the jobs whose state is unknown for a while."""
    unknown_for: _Delay = 5
    """How long such a job's state is unknown, from its start."""


@dataclass
class _Simulated:
    handle: Handle
    number: int
    shape: Shape
    walltime: float
    submitted: float
    hosts: tuple[int, ...] = ()
    """One for each rank, once it is placed."""
    started: float = math.inf
    cancelled: float = math.inf
    running: Observation | None = None
    """Cached once the job runs, since building these would be most of a large cluster's poll."""


class DummyDriver(Driver):
    """Starts jobs in the order submitted, each once there is room for all its ranks.

    Ranks fill the preferred hosts that have room, and then the first hosts that do. With
    `per_host`, each host gets that many, and the last gets the rest.

    After a restart or a takeover, the jobs on record are placed again in their order. Their timers
    start again, and numbering goes on from the highest. A node keeps the host that it started with.
    A job that the config no longer has room for ends with `host_failed`.
    """

    Options = DummyOptions
    honours = Driver.honours | {"stop_grace"}
    simulated = True
    poll_interval = 0.2
    settle_time = 2.0

    def __init__(self, site: Site, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(site)
        self._options: DummyOptions = site.options
        self._clock = clock
        self._hosts = Hosts(self._options.hosts, self._options.slots, self._options.gpus)
        self._names = [_name(self._options.host_pattern, n + 1) for n in range(self._options.hosts)]
        self._numbers = {name: n for n, name in enumerate(self._names)}
        self._last_number = 0
        self._live: dict[str, _Simulated] = {}
        self._ended: dict[str, tuple[float, Observation]] = {}

    def capabilities(self) -> Capabilities:
        return Capabilities(cpu=self._options.slots, gpus=self._options.gpus)

    def render(self, job: Job) -> Rendering:
        self._shape(job)
        return Rendering()

    async def hosts(self) -> list[Host]:
        options, queues = self._options, tuple(self.site.queues)
        free = zip(self._names, self._hosts.free_slots, self._hosts.free_gpus, strict=True)
        return [
            Host(name, queues, options.slots, slots, total_gpus=options.gpus, free_gpus=gpus)
            for name, slots, gpus in free
        ]

    async def submit(self, job: Job) -> Handle:
        options, shape = self._options, self._shape(job)
        number = self._last_number = self._last_number + 1
        await asyncio.sleep(options.submit_delay)
        if _picks(options.refuse_every, number):
            raise RefusedError(f"job {number} is refused (refuse_every = {options.refuse_every})")
        walltime = job.walltime or math.inf
        detail = json.dumps([number, job.walltime, *shape], separators=(",", ":"))
        handle = Handle(job.tag, _name(options.job_pattern, number), detail)
        self._live[job.tag] = _Simulated(handle, number, shape, walltime, self._clock())
        if _picks(options.ambiguous_every, number):
            raise DriverError(
                f"the answer for job {number} is lost (ambiguous_every = {options.ambiguous_every})"
            )
        return handle

    async def observe(self, known: Collection[Handle]) -> list[Observation]:
        now, known_tags = self._clock(), {handle.tag for handle in known}
        if not known_tags <= self._live.keys():
            self._adopt(known)
        self._ended = {
            tag: (moment, last)
            for tag, (moment, last) in self._ended.items()
            if tag in known_tags or now < moment + _REMEMBERED_SECONDS
        }
        for job in list(self._live.values()):
            if last := self._ending(job, now):
                del self._live[job.handle.tag]
                self._ended[job.handle.tag] = (now, last)
                self._hosts.give_back(job.shape, job.hosts)
        self._place(now)
        return [
            *(job.running or self._observation(job, now) for job in self._live.values()),
            *(last for _, last in self._ended.values()),
        ]

    async def cancel(self, handle: Handle) -> None:
        self._adopt([handle])
        if job := self._live.get(handle.tag):
            job.cancelled = min(job.cancelled, self._clock())

    def _shape(self, job: Job) -> Shape:
        names = dict.fromkeys(job.preferred_hosts)
        preferred = tuple(self._numbers[name] for name in names if name in self._numbers)
        shape = Shape(max(math.ceil(job.cpu), 1), job.gpus, job.size, job.per_host, preferred)
        if problem := self._hosts.infeasible_reason(shape):
            raise RefusedError(problem)
        return shape

    def _adopt(self, handles: Collection[Handle]) -> None:
        """Restores a previous leader's jobs from their handles, with no delay and a new clock."""
        adopted = []
        for handle in handles:
            is_new = handle.tag not in self._live and handle.tag not in self._ended
            if is_new and handle.tag.startswith(self.site.tag_prefix):
                number, walltime, *fields = json.loads(handle.detail or "[0, null]")
                shape = Shape(*fields)
                adopted.append(_Simulated(handle, number, shape, walltime or math.inf, -math.inf))
                self._last_number = max(self._last_number, number)
        if adopted:
            jobs = sorted([*adopted, *self._live.values()], key=lambda job: job.number)
            self._live = {job.handle.tag: job for job in jobs}

    def _ending(self, job: _Simulated, now: float) -> Observation | None:
        options = self._options
        if now >= job.cancelled + (options.stop_delay if job.hosts else 0):
            return Observation(job.handle, JobState.ENDED, "Cancelled", reason=NodeReason.CANCELLED)
        if not job.hosts and (problem := self._hosts.infeasible_reason(job.shape)):
            # It was adopted, and the cluster has been made smaller since.
            return Observation(job.handle, JobState.ENDED, problem, reason=NodeReason.HOST_FAILED)
        if now >= job.started + job.walltime:
            return Observation(job.handle, JobState.ENDED, "TimeLimit", reason=NodeReason.WALLTIME)
        if self._should_fail(job) and now >= job.started + options.fail_after:
            output = f"job {job.number} fails (fail_every = {options.fail_every})"
            return Observation(job.handle, JobState.ENDED, "Failed", exit_code=1, output=output)
        return None

    def _should_fail(self, job: _Simulated) -> bool:
        return _picks(self._options.fail_every, job.number)

    def _place(self, now: float) -> None:
        for job in self._live.values():
            if job.hosts:
                continue
            if now >= job.submitted + self._options.start_delay:
                job.hosts = self._hosts.take(job.shape)
            if not job.hosts:
                return
            job.started = now

    def _observation(self, job: _Simulated, now: float) -> Observation:
        options = self._options
        if not job.hosts:
            is_delayed = now < job.submitted + options.start_delay
            reason = "start_delay has not passed" if is_delayed else "waiting for free slots"
            wait = Wait.HOLD if is_delayed else Wait.RESOURCES
            return Observation(job.handle, JobState.QUEUED, reason, waits_for=wait)
        if self._should_fail(job) and not options.fail_after:
            return Observation(job.handle, JobState.QUEUED, "starting")
        if _picks(options.unknown_every, job.number) and now < job.started + options.unknown_for:
            return Observation(job.handle, JobState.UNKNOWN, "SCRIPTED_UNKNOWN")
        hosts = tuple(self._names[host] for host in job.hosts)
        job.running = Observation(job.handle, JobState.RUNNING, hosts=hosts)
        return job.running


def _picks(every: int, number: int) -> bool:
    return every > 0 and number > 0 and number % every == 0


def _name(pattern: str, number: int) -> str:
    return pattern.replace("{n}", str(number))
