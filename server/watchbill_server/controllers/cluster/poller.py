"""Polls a cluster's scheduler, and keeps the answers in the observed state."""

import asyncio
import contextlib
import copy
import logging
import math
import time
from collections.abc import Callable

from watchbill._shared.backoff import backoff_delay
from watchbill_server.controllers.cluster import dirty_jobs, folder_upkeep
from watchbill_server.controllers.cluster.observed import KnownJobs, ObservedState, take_poll
from watchbill_server.drivers import Driver, DriverError
from watchbill_server.drivers.shared_folder import SharedFolder
from watchbill_server.errors import StoreError
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.store import Store
from watchbill_server.telemetry import problems
from watchbill_server.util.tasks import forever, running

log = logging.getLogger(__name__)

_IDLE_POLL_INTERVAL = 60.0
_LONGEST_BACKOFF = 30.0
_LONGEST_MESSAGE = 1000
_UNREACHABLE_AFTER = 3.0
"""Seconds that polls must keep failing before nodes say so, since that writes each queued one."""
_OVERDUE_AFTER = 10.0
_HOSTS_INTERVAL = 300.0
_MANY_JOBS, _REST_PER_JOB = 10_000, 0.0001
"""A poll looks at every job, so past that many it comes less often, leaving time for the rest."""


class Poller:
    def __init__(
        self, store: Store, driver: Driver, observed: ObservedState, add: Callable[[str], None]
    ) -> None:
        """`add` is called with the tag of each job that a poll has news of."""
        self._store, self._state, self._driver = store, store.state, driver
        self._cluster, self._observed, self._add = driver.site.cluster, observed, add
        path = driver.shared_folder
        self._folder = SharedFolder(path, driver.site.tag_prefix) if path else None
        self._failed_polls = 0
        self._unanswered_since = math.inf

    async def run(self, feasibility: FeasibilityChecker) -> None:
        known = KnownJobs(self._state, self._cluster)
        with self._state.jobs.observed_by(known):
            async with running(
                forever(f"hosts of {self._cluster}", lambda: self._learn_hosts(feasibility))
            ) as start:
                if self._folder:
                    start(folder_upkeep.keep_current(self._state, self._driver, self._folder))
                await forever(f"poll of {self._cluster}", lambda: self._poll(known))

    def report_problem(self) -> None:
        """Warns of a scheduler that keeps failing, or that hangs in a query."""
        cluster, error = self._cluster, self._observed.poll_error
        if error or time.monotonic() > self._unanswered_since + _OVERDUE_AFTER:
            problems.report(
                f"scheduler of {cluster}",
                f"The scheduler of the cluster {cluster} does not answer, so its nodes wait and "
                f"no job is ended. Check the scheduler. {error}".strip(),
            )
        else:
            problems.clear(f"scheduler of {cluster}")

    async def _poll(self, known: KnownJobs) -> None:
        state, observed = self._state, self._observed
        last_poll, last_error = observed.poll, observed.poll_error
        self._unanswered_since = min(self._unanswered_since, time.monotonic())
        try:
            poll = await take_poll(known, self._driver, self._folder)
        except Exception as error:
            message = str(as_driver_error(error))
            if not self._failed_polls:
                log.warning("The cluster %s does not answer: %r", self._cluster, message)
            elif time.monotonic() > self._unanswered_since + _UNREACHABLE_AFTER:
                observed.poll_error = observed.poll_error or message
            self._failed_polls += 1
        else:
            observed.poll_error, self._failed_polls, self._unanswered_since = "", 0, math.inf
            with contextlib.suppress(StoreError):
                # A job is recorded before it is submitted. So after this, one that was observed
                # and has no record really has none, even if we were deposed meanwhile.
                if not poll.live_tags <= state.jobs.rows.keys():
                    await self._store.sync()
                observed.poll = poll
        tags = dirty_jobs.changed_between(last_poll, observed.poll)
        if observed.poll_error != last_error:
            tags.update(state.jobs_by_cluster[self._cluster])
        for tag in (*tags, ""):
            self._add(tag)
        await self._until_next_poll(busy=bool(observed.poll and observed.poll.live_tags))

    async def _learn_hosts(self, feasibility: FeasibilityChecker) -> None:
        """Finds which queues share hosts. Only warm slots beside other queues need to know."""
        state, cluster = self._state, self._cluster
        slots = state.slots_by_cluster
        await state.notifier.until(
            lambda: slots[cluster] and len(state.clusters[cluster].queues) > 1, slots.topic(cluster)
        )
        pause = _LONGEST_BACKOFF
        with contextlib.suppress(DriverError):
            hosts = (await feasibility.capacity(cluster, _HOSTS_INTERVAL)).hosts
            groups = {host.queues for host in hosts}
            self._observed.queues_by_host = [{f"{cluster}/{q}" for q in one} for one in groups]
            pause = _HOSTS_INTERVAL
        await asyncio.sleep(pause)

    async def _until_next_poll(self, *, busy: bool) -> None:
        jobs = self._state.jobs_by_cluster
        rest = (len(jobs[self._cluster]) - _MANY_JOBS) * _REST_PER_JOB
        interval = max(self._driver.poll_interval, rest)
        if not (busy or self._failed_polls):
            await self._state.notifier.until(
                lambda: jobs[self._cluster],
                jobs.topic(self._cluster),
                timeout=_IDLE_POLL_INTERVAL,
            )
        await asyncio.sleep(
            backoff_delay(self._failed_polls + 1, interval, max(interval, _LONGEST_BACKOFF))
        )


def as_driver_error(error: Exception) -> DriverError:
    """Shortens a driver's error. Any other exception means that the outcome is unknown."""
    if isinstance(error, DriverError):
        short = copy.copy(error)
        short.args = (str(error)[:_LONGEST_MESSAGE],)
        return short
    log.error("A driver failed", exc_info=error)
    return DriverError(repr(error)[:_LONGEST_MESSAGE])
