"""Carries out a cluster's plans: commits the records, then submits and cancels the jobs."""

import asyncio
import functools
import logging
import time
from collections import defaultdict
from collections.abc import Callable

from watchbill_server.controllers.cluster import dirty_jobs, warm_pool
from watchbill_server.controllers.cluster.job_sync import Cancel, Plan, PlanConfig
from watchbill_server.controllers.cluster.observed import ObservedState
from watchbill_server.controllers.cluster.plan import plan
from watchbill_server.controllers.cluster.poller import Poller, as_driver_error
from watchbill_server.drivers import Driver, DriverError, Handle, Job
from watchbill_server.model import tags
from watchbill_server.model.jobs import is_wanted, job_of, nodes_in
from watchbill_server.model.nodes import request_of
from watchbill_server.scheduling import warm_slots
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.control_loop import ControlLoop, Pass
from watchbill_server.store.election import Leadership
from watchbill_server.store.state import is_slot
from watchbill_server.store.store import Store
from watchbill_server.util.tasks import Start, running

log = logging.getLogger(__name__)

_PERIOD = 0.5
_CANCEL_INTERVAL = 3.0


class ClusterController:
    """Runs for as long as this replica leads the cluster."""

    _start: Start

    def __init__(
        self,
        store: Store,
        leader: Leadership,
        driver: Driver,
        config: PlanConfig,
        ticket: Callable[[str], str],
        feasibility: FeasibilityChecker,
    ) -> None:
        self._state, self._leader, self._driver = store.state, leader, driver
        self._config, self._ticket, self._feasibility = config, ticket, feasibility
        self._observed = ObservedState()
        self._loop = ControlLoop(
            f"cluster {config.cluster}",
            self._decide,
            self._apply,
            period=_PERIOD,
            leader=leader,
            all_keys=lambda: dirty_jobs.all_tags(store.state, config.cluster),
        )
        self._poller = Poller(store, driver, self._observed, self._loop.add)
        self._cancelling: set[Handle] = set()
        self._cancel_slots = asyncio.Semaphore(driver.parallel_cancels)
        self._submit_slots = asyncio.Semaphore(driver.parallel_submits)
        self._queue_turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(driver.parallel_submits)
        )
        """Each queue has only so many submits in line for the driver, so queues take turns."""

    async def run(self) -> None:
        watches = dirty_jobs.watches(self._state, self._config.cluster, self._observed)
        async with running() as self._start:
            if not self._config.is_pool:
                self._start(self._poller.run(self._feasibility))
            await self._loop.run(*watches)

    def _decide(self, current: Pass) -> Plan:
        for tag in current.keys:
            if tag not in self._state.jobs.rows:
                self._observed.submitted.pop(tag, None)
                self._observed.cancel_errors.pop(tag, None)
        self._poller.report_problem()
        new_tag = functools.partial(tags.new_tag, self._state.installation, self._config.cluster)
        capacity_of = self._feasibility.last_capacity
        return plan(self._state, self._config, self._observed, current, new_tag, capacity_of)

    async def _apply(self, decided: Plan) -> bool:
        for cancel in decided.cancels:
            if cancel.handle not in self._cancelling:
                self._cancelling.add(cancel.handle)
                self._start(self._cancel(cancel))
        try:
            if not await self._leader.commit(decided.changes):
                return False
        finally:
            # A record that turns up later is never submitted, and times out as unconfirmed.
            for tag in decided.submits:
                if job_record := self._state.jobs.get(tag):
                    self._observed.submitting[tag] = job_record.queue
                    self._start(self._submit(tag))
        for job, outcome in decided.lost_slots.values():
            pause = warm_pool.back_off(self._observed, job, time.time())
            why = f"{outcome.cause.message} {outcome.output}".strip()
            log.warning(
                "A warm slot of %s has ended; the next comes in %d s. %r", job.queue, pause, why
            )
        return True

    async def _submit(self, tag: str) -> None:
        answer: Handle | DriverError | None = None
        queue, began = self._observed.submitting[tag], time.time()
        try:
            async with self._queue_turns[queue], self._submit_slots:
                # A job behind one that was refused goes back in line with it.
                is_behind = self._observed.is_refused_since(queue, began)
                if self._leader.active and not is_behind and is_wanted(self._state, tag):
                    answer = await self._driver.submit(self._job(tag))
                    log.info("Submitted %s as job %s", tag, answer.job_id)
        except Exception as error:
            answer = as_driver_error(error)
            log.warning("Submitting %s failed: %r", tag, str(answer))
        self._observed.end_submit(self._state, tag, answer, time.time())
        self._loop.add(tag)

    async def _cancel(self, cancel: Cancel) -> None:
        handle = cancel.handle
        try:
            async with self._cancel_slots:
                log.info("Cancelling job %s (%s): %s", handle.job_id, handle.tag, cancel.why)
                await self._driver.cancel(handle)
            self._observed.cancel_errors.pop(handle.tag, None)
        except Exception as error:
            message = self._observed.cancel_errors[handle.tag] = str(as_driver_error(error))
            log.warning("Cancelling job %s failed: %r", handle.job_id, message)
        await asyncio.sleep(max(_CANCEL_INTERVAL, 2 * self._driver.poll_interval))
        self._cancelling.discard(handle)

    def _job(self, tag: str) -> Job:
        if is_slot(job := self._state.jobs[tag]):
            request = warm_slots.as_request(job.queue, job.slot)
        else:
            request = request_of(self._state, nodes_in(self._state, tag)[0])
        return job_of(request, tag, self._ticket(tag))
