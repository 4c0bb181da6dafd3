"""The loop that carries out one cluster's plans, on the replica that holds its duty."""

import asyncio
import contextlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable

from watchbill_server.controllers.cluster import warm_pool
from watchbill_server.controllers.cluster.dirty_jobs import DirtyJobs
from watchbill_server.controllers.cluster.job_outcomes import JobOutcome
from watchbill_server.controllers.cluster.observed import KnownJobs, ObservedState, take_poll
from watchbill_server.controllers.cluster.plan import Cancel, PlanConfig, is_wanted, nodes_in, plan
from watchbill_server.drivers import Driver, DriverError, Handle, Job
from watchbill_server.errors import StoreError
from watchbill_server.model import tags
from watchbill_server.model.nodes import request_of
from watchbill_server.model.requests import job_of
from watchbill_server.records.records_pb2 import JobRecord
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.election import Leadership
from watchbill_server.store.state import is_slot
from watchbill_server.store.store import Store
from watchbill_server.telemetry import problems
from watchbill_server.util.tasks import ConditionTimers, Start, forever, running

log = logging.getLogger(__name__)

_TICK = 0.5
_IDLE_POLL_INTERVAL = 60.0
_LONGEST_BACKOFF = 30.0
_LONGEST_SLOT_BACKOFF = 300
_CANCEL_INTERVAL = 3.0
_MOST_CANCELLING = 16
_LONGEST_WORDS = 1000
_UNREACHABLE_AFTER = 3.0
"""Seconds that polls must keep failing before nodes say so, since that writes each queued one."""
_OVERDUE_AFTER = 10.0
_HOSTS_INTERVAL = 300.0


class ClusterController:
    """Lives for one term. The reconciler itself is the topic for new evidence."""

    def __init__(
        self,
        store: Store,
        leader: Leadership,
        driver: Driver,
        rules: PlanConfig,
        ticket: Callable[[str], str],
        feasibility: FeasibilityChecker,
    ) -> None:
        self._store = store
        self._state = store.state
        self._leader = leader
        self._driver = driver
        self._rules = rules
        self._ticket = ticket
        self._observed = ObservedState()
        self._timers = ConditionTimers()
        self._cancelling: set[Handle] = set()
        self._cancel_slots = asyncio.Semaphore(_MOST_CANCELLING)
        self._submit_slots = asyncio.Semaphore(driver.parallel_submits)
        self._queue_turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(driver.parallel_submits)
        )
        """Each queue has only so many submits in line for the driver, so queues take turns."""
        self._feasibility = feasibility
        self._failed_polls = 0
        self._unanswered_since = math.inf

    async def run(self) -> None:
        state, cluster = self._state, self._rules.cluster
        topics = (state.live_nodes_by_cluster.topic(cluster), state.jobs_by_cluster.topic(cluster))

        async def step() -> None:
            await self._reconcile(dirty, start)
            await changes.next(_TICK)

        dirty, known = DirtyJobs(state, cluster), KnownJobs(state, cluster)
        with (
            state.notifier.subscribe(self, state.replicas, *topics) as changes,
            dirty.following(),
            state.jobs.observed_by(known),
        ):
            async with running(
                forever(f"poll of {cluster}", lambda: self._poll(known)),
                forever(f"hosts of {cluster}", self._learn_hosts),
            ) as start:
                await forever(f"cluster {cluster}", step)

    async def _reconcile(self, dirty: DirtyJobs, start: Start) -> None:
        state, observed = self._state, self._observed
        started = time.monotonic()
        if not self._leader.active:
            return
        self._timers.start_pass(started, self._leader.healthy_since())
        for memory in (observed.submitted, observed.cancel_errors):
            for tag in dirty.tags:
                if tag not in state.jobs.rows:
                    memory.pop(tag, None)
        self._report_scheduler(started)
        dirty.on_poll(observed.poll, observed.poll_error)
        decided = plan(
            state, self._rules, observed, dirty, self._timers, self._new_tag, time.time()
        )
        dirty.tags = decided.requeue
        for job, outcome in decided.lost_slots.values():
            self._note_lost_slot(job, outcome)
        planning_time = time.monotonic() - started
        for cancel in decided.cancels:
            if cancel.handle not in self._cancelling:
                self._cancelling.add(cancel.handle)
                start(self._cancel(cancel))
        try:
            await self._leader.commit(decided.changes)
        finally:
            # A record that turns up later is never submitted, and times out as unconfirmed.
            for tag in decided.submits:
                if tag in state.jobs.rows:
                    observed.submitting[tag] = state.jobs[tag].queue
                    start(self._submit(tag))
        # However large the cluster, planning leaves half the time to callers.
        if planning_time > 0.005:
            await asyncio.sleep(planning_time)

    def _note_lost_slot(self, job: JobRecord, outcome: JobOutcome) -> None:
        count, due = self._observed.lost_slots.get(job.queue, (0, 0))
        if job.slot.started_at or time.time() > due + _LONGEST_SLOT_BACKOFF:
            count = 0
        pause = min(2 ** min(count, 10), _LONGEST_SLOT_BACKOFF)
        self._observed.lost_slots[job.queue] = count + 1, time.time() + pause
        why = f"{outcome.cause.message} {outcome.output}".strip()
        log.warning(
            "A warm slot of %s has ended; the next comes in %d s. %r", job.queue, pause, why
        )

    async def _submit(self, tag: str) -> None:
        answer: Handle | DriverError | None = None
        try:
            async with self._queue_turns[self._observed.submitting[tag]], self._submit_slots:
                if self._leader.active and is_wanted(self._state, tag):
                    answer = await self._driver.submit(self._job(tag))
                    log.info("Submitted %s as job %s", tag, answer.job_id)
        except Exception as error:
            answer = _as_driver_error(error)
            log.warning("Submitting %s failed: %r", tag, str(answer))
        del self._observed.submitting[tag]
        self._observed.submitted[tag] = answer
        self._state.notifier.publish(self)

    async def _cancel(self, cancel: Cancel) -> None:
        handle = cancel.handle
        try:
            async with self._cancel_slots:
                log.info("Cancelling job %s (%s): %s", handle.job_id, handle.tag, cancel.why)
                await self._driver.cancel(handle)
            self._observed.cancel_errors.pop(handle.tag, None)
        except Exception as error:
            words = self._observed.cancel_errors[handle.tag] = str(_as_driver_error(error))
            log.warning("Cancelling job %s failed: %r", handle.job_id, words)
        await asyncio.sleep(max(_CANCEL_INTERVAL, 2 * self._driver.poll_interval))
        self._cancelling.discard(handle)

    async def _poll(self, known: KnownJobs) -> None:
        state, observed = self._state, self._observed
        self._unanswered_since = min(self._unanswered_since, time.monotonic())
        try:
            poll = await take_poll(known, self._driver)
        except Exception as error:
            words = str(_as_driver_error(error))
            if not self._failed_polls:
                log.warning("The cluster %s does not answer: %r", self._rules.cluster, words)
            elif time.monotonic() > self._unanswered_since + _UNREACHABLE_AFTER:
                observed.poll_error = observed.poll_error or words
            self._failed_polls += 1
        else:
            observed.poll_error, self._failed_polls, self._unanswered_since = "", 0, math.inf
            with contextlib.suppress(StoreError):
                # A job is recorded before it is submitted. So after this, one that was observed
                # and has no record really has none, even if we were deposed meanwhile.
                if not poll.live_tags <= state.jobs.rows.keys():
                    await self._store.sync()
                observed.poll = poll
        state.notifier.publish(self)
        await self._until_next_poll(busy=bool(observed.poll and observed.poll.live_tags))

    def _report_scheduler(self, now: float) -> None:
        """Warns of a scheduler that keeps failing, or that hangs in a query."""
        cluster, error = self._rules.cluster, self._observed.poll_error
        if error or now > self._unanswered_since + _OVERDUE_AFTER:
            problems.report(
                f"scheduler of {cluster}",
                f"The scheduler of the cluster {cluster} does not answer, so its nodes wait and "
                f"no job is ended. Check the scheduler. {error}".strip(),
            )
        else:
            problems.clear(f"scheduler of {cluster}")

    async def _learn_hosts(self) -> None:
        """Finds which queues share hosts. Only warm slots beside other queues need to know."""
        state, cluster = self._state, self._rules.cluster
        slots = state.slots_by_cluster
        await state.notifier.until(
            lambda: slots[cluster] and len(state.clusters[cluster].queues) > 1, slots.topic(cluster)
        )
        pause = _LONGEST_BACKOFF
        with contextlib.suppress(DriverError):
            hosts = (await self._feasibility.capacity(cluster, _HOSTS_INTERVAL)).hosts
            groups = {host.queues for host in hosts}
            self._observed.queues_by_host = [{f"{cluster}/{q}" for q in one} for one in groups]
            pause = _HOSTS_INTERVAL
        await asyncio.sleep(pause)

    async def _until_next_poll(self, *, busy: bool) -> None:
        interval, jobs = self._driver.poll_interval, self._state.jobs_by_cluster
        if not busy:
            await self._state.notifier.until(
                lambda: jobs[self._rules.cluster],
                jobs.topic(self._rules.cluster),
                timeout=_IDLE_POLL_INTERVAL,
            )
        backoff = interval * 2 ** min(self._failed_polls, 10)
        await asyncio.sleep(min(backoff, max(interval, _LONGEST_BACKOFF)))

    def _job(self, tag: str) -> Job:
        if is_slot(job := self._state.jobs[tag]):
            request = warm_pool.as_request(job.queue, job.slot)
        else:
            request = request_of(self._state, nodes_in(self._state, tag)[0])
        return job_of(request, tag, self._ticket(tag))

    def _new_tag(self) -> str:
        return tags.new_tag(self._state.installation, self._rules.cluster)


def _as_driver_error(error: Exception) -> DriverError:
    """Whatever a driver raises by mistake means that the outcome is unknown."""
    if isinstance(error, DriverError):
        return type(error)(str(error)[:_LONGEST_WORDS])
    log.error("A driver failed", exc_info=error)
    return DriverError(repr(error)[:_LONGEST_WORDS])
