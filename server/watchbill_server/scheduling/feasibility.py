"""Checks whether a request could run, by our own limits and by its scheduler's capacity."""

import asyncio
import contextlib
import copy
import time
from collections.abc import Mapping

from watchbill._shared.long_jobs import parse_warn
from watchbill._shared.values import format_duration
from watchbill.v1 import resource_pb2 as pb
from watchbill.v1.app_pb2 import Template
from watchbill_server.drivers import (
    Driver,
    DriverError,
    Job,
    QueueLimits,
    RefusedError,
    TryLaterError,
)
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import grown_hosts, node_state, pools, queues, requests, tags
from watchbill_server.model.jobs import job_of
from watchbill_server.model.node_sets import ranks_per_job
from watchbill_server.records.records_pb2 import RequestRecord
from watchbill_server.scheduling import node_limits, pool_admission, warm_slots
from watchbill_server.scheduling.capacity import CapacityPendingError, ClusterCapacity
from watchbill_server.store.state import State, cluster_of, is_slot
from watchbill_server.util.tasks import ignore_outcome

_FRESH = 1.0
"""Seconds for which an answer is current, so that callers cannot make us flood a scheduler."""
_USABLE = 600.0
_RETRY = 30.0
"""Seconds between failed queries that no caller waits for."""
_CAPACITY_TIMEOUT = 5.0
"""Seconds after which a request is recorded unchecked, since its scheduler may be down."""
_DRY_RUN_TIMEOUT = 15.0
_MOST_VERIFYING = 2
_NO_TICKET = "JOB-CREDENTIAL"


class FeasibilityChecker:
    def __init__(self, state: State, drivers: Mapping[str, Driver], scheduled: set[str]) -> None:
        """`scheduled` names the clusters that have a scheduler."""
        self._state = state
        self._drivers, self._scheduled = drivers, scheduled
        self._capacities: dict[str, asyncio.Task[ClusterCapacity]] = {}
        self._last: dict[str, ClusterCapacity] = {}
        self._answered_at: dict[str, float] = {}
        self._verifying = asyncio.Semaphore(_MOST_VERIFYING)

    def knows(self, place: str) -> bool:
        """Whether this replica's config has a cluster, or a cluster/queue."""
        cluster, _, queue = place.partition("/")
        driver = self._drivers.get(cluster)
        return driver is not None and (not queue or queue in driver.site.queues)

    async def capacity(self, cluster: str, newer_than: float = _FRESH) -> ClusterCapacity:
        """Returns a cluster's capacity, cached and shared by callers. Raises DriverError."""
        return await asyncio.shield(self._query(cluster, newer_than))

    def last_capacity(self, cluster: str) -> ClusterCapacity | None:
        """Returns the scheduler's last answer, if any. Raises CapacityPendingError at first."""
        if cluster in self._scheduled:
            if cluster not in self._last:
                self._query(cluster, _USABLE, retry_after=_RETRY)
            if cluster not in self._answered_at:
                raise CapacityPendingError
        return self._last.get(cluster)

    def _query(
        self, cluster: str, newer_than: float, retry_after: float = _FRESH
    ) -> "asyncio.Task[ClusterCapacity]":
        task = self._capacities.get(cluster)
        if task is None or (
            task.done()
            and time.monotonic() - self._answered_at[cluster]
            > (retry_after if task.exception() else newer_than)
        ):
            task = self._capacities[cluster] = asyncio.create_task(self._ask(cluster))
            task.add_done_callback(ignore_outcome)
        return task

    async def validate(self, request: RequestRecord) -> None:
        """Raises if the request could never run. With no driver here, the submit will tell."""
        request = grown_hosts.unpacked(self._state, request)
        cluster = cluster_of(request.template.queue)
        problem = node_limits.infeasible_reason(self._state, request)
        if not problem and self.knows(request.template.queue):
            # An old answer may let a request in. Before it refuses one, a fresh one is sought.
            capacity = None
            for age in (_USABLE, _FRESH):
                with contextlib.suppress(DriverError, asyncio.TimeoutError):
                    capacity = await asyncio.wait_for(
                        self._scheduler_capacity(cluster, age), _CAPACITY_TIMEOUT
                    )
                if not _why_too_large(request, self._job(request), capacity):
                    break
            problem = await self._why_never(request, capacity)
        if problem:
            raise ServiceError(Reason.EXCEEDS_QUEUE, problem)

    async def check(self, request: RequestRecord, *, coerce: bool) -> pb.CheckRequestResponse:
        """Answers a dry run: whether the request could run now, later or never."""
        state, cluster = self._state, cluster_of(request.template.queue)
        driver, capacity, silence = self._drivers[cluster], None, ""
        try:
            capacity = await self._scheduler_capacity(cluster, _FRESH)
        except DriverError as error:
            silence = f"The scheduler does not answer, so its limits are not checked. {error}"
        answer = pb.CheckRequestResponse(warnings=request.prototype.warnings)
        if coerce:
            limits = [*node_limits.of_queue(state, request)]
            if capacity and await self._why_never(request, capacity):
                limits += capacity.node_limits(self._job(request))
            fitted, adjustments = node_limits.coerce(request.template, limits)
            request = copy.copy(request)
            requests.set_template(request, fitted)
            answer.adjustments.extend(adjustments)
        answer.template.CopyFrom(request.template)
        job = self._job(request)
        with contextlib.suppress(RefusedError):
            rendering = driver.render(job)
            answer.submit_command[:], answer.script = rendering.command, rendering.script
        never = node_limits.infeasible_reason(state, request)
        never = never or await self._why_never(request, capacity)
        later = _why_later(state, request, job, capacity) or silence
        if capacity and not never:
            try:
                async with self._verifying:
                    await driver.verify(job)
            except TryLaterError as refusal:
                later = f"It would wait, since the scheduler refuses it for now: {refusal}"
            except RefusedError as refusal:
                never = f"The scheduler would refuse it: {refusal}"
            except DriverError:
                pass
        answer.message = never or later or "There is room for it now."
        if never:
            answer.feasibility = pb.FEASIBILITY_NEVER
        else:
            answer.feasibility = pb.FEASIBILITY_LATER if later else pb.FEASIBILITY_NOW
        return answer

    async def _scheduler_capacity(self, cluster: str, newer_than: float) -> ClusterCapacity | None:
        """Returns the capacity to check against. With no scheduler, only our limits count."""
        return await self.capacity(cluster, newer_than) if cluster in self._scheduled else None

    async def _why_never(self, request: RequestRecord, capacity: ClusterCapacity | None) -> str:
        job, driver = self._job(request), self._drivers[cluster_of(request.template.queue)]
        if problem := _why_too_large(request, job, capacity):
            # A QoS or a submit plug-in may allow more than the queue shows.
            with contextlib.suppress(DriverError, asyncio.TimeoutError):
                if await asyncio.wait_for(self._would_run(driver, job), _DRY_RUN_TIMEOUT):
                    return ""
            return problem
        if capacity and (problem := _why_warned_at_once(request.template, job, capacity)):
            return problem
        try:
            driver.render(job)
        except RefusedError as refusal:
            return str(refusal)
        return ""

    async def _ask(self, cluster: str) -> ClusterCapacity:
        driver = self._drivers[cluster]
        try:
            self._last[cluster] = ClusterCapacity(
                await driver.hosts(), await driver.queue_limits(), driver.whole_cpus
            )
            return self._last[cluster]
        except RefusedError as error:
            raise DriverError(str(error)) from None
        finally:
            self._answered_at[cluster] = time.monotonic()

    async def _would_run(self, driver: Driver, job: Job) -> bool:
        async with self._verifying:
            return await driver.would_run(job)

    def _job(self, request: RequestRecord) -> Job:
        tag = tags.new_tag(self._state.installation, cluster_of(request.template.queue))
        return job_of(request, tag, _NO_TICKET)


def _why_too_large(request: RequestRecord, job: Job, capacity: ClusterCapacity | None) -> str:
    if not capacity:
        return ""
    limits = capacity.node_limits(job)
    return node_limits.exceeded_reason(request.template, limits) or capacity.why_never(job)


def _why_warned_at_once(template: Template, job: Job, capacity: ClusterCapacity) -> str:
    """Checks `warn` for a job with no walltime, which has at most its scheduler's limit."""
    longest = capacity.limits.get(job.queue, QueueLimits()).max_walltime or 0
    if job.walltime or not (template.warn and 0 < longest <= parse_warn(template.warn).seconds):
        return ""
    return (
        f"warn: {template.warn} is due at the start, since the scheduler's limit for {job.queue} "
        f"is {format_duration(longest)}. Warn later, or use another queue."
    )


def _why_later(
    state: State, request: RequestRecord, job: Job, capacity: ClusterCapacity | None
) -> str:
    name = request.template.queue
    cluster = cluster_of(name)
    _, queue = queues.settings_of(state, name)
    ahead = [
        queues.amounts_of(row.value.node, 1)
        for row in state.waiting_nodes[name, node_state.PENDING].values()
    ]
    if not ahead and len(list(warm_slots.fitting(state, request, time.time()))) >= request.count:
        return ""
    # Warm slots would give way.
    jobs = (row.value for row in state.jobs_by_cluster[cluster].values())
    held = [one.amounts for one in jobs if one.queue == name and not is_slot(one)]
    own = queues.amounts_of(request.prototype, request.count)
    needed = queues.add([*held, *ahead, own])
    if limit := queue and queues.over_total(needed, queue):
        return f"It would wait for room in the queue {name}, which has {limit}."
    if capacity and not capacity.has_room(job, request.count // ranks_per_job(request)):
        return "It would wait in the scheduler, whose hosts have too little free."
    return (
        pool_admission.why_later(state, request, time.time())
        if pools.is_pool(state, cluster)
        else ""
    )
