"""Runs jobs in YARN containers, under one application master for each of YARN's queues.

The runner cannot be the master, since YARN fails one that never reports in. Nor can each job have
its own: masters share a tenth of a queue by default, so most would wait on an empty cluster. The
Services API would need ZooKeeper, a shared file system and the site's consent.
"""

import asyncio
import contextlib
import json
import math
import re
import time
from collections.abc import Collection, Mapping, Sequence

from watchbill_server.drivers import (
    Driver,
    DriverError,
    Handle,
    Host,
    Job,
    JobState,
    Observation,
    QueueLimits,
    RefusedError,
    Rendering,
    Site,
)
from watchbill_server.drivers.yarn import launch, observations
from watchbill_server.drivers.yarn.manager import KINIT_HINT
from watchbill_server.drivers.yarn.masters import Masters, NotTakenError
from watchbill_server.drivers.yarn.observations import parts_of
from watchbill_server.drivers.yarn.options import YarnOptions, YarnQueueOptions
from watchbill_server.drivers.yarn.parse import WAITING, Application
from watchbill_server.reasons import NodeReason

_RETRY_EVERY = 0.5


class YarnDriver(Driver):
    honours = Driver.honours | {"stop_grace"}
    Options = YarnOptions
    QueueOptions = YarnQueueOptions

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._options: YarnOptions = site.options
        self.poll_interval = self._options.poll_interval
        self.settle_time = self._options.settle_time
        self._masters = Masters(site)
        self._manager = self._masters.manager
        self._submitting = 0
        self._waiting: set[Handle] = set()
        """Jobs that wait for a master. No one but the service knows of them."""
        self._cancelled: set[Handle] = set()

    def missing_prerequisite(self) -> str:
        try:
            self._user()
        except DriverError as error:
            return str(error)
        return ""

    async def foreign_jobs(self) -> Collection[Handle]:
        """Lists this user's masters. Only a master's own installation can ask it for its jobs."""
        user = await asyncio.to_thread(self._user)
        live = await self._manager.live_applications(user=user, applicationTypes=launch.TYPE)
        return [Handle(tag, one.id) for one in live for tag in one.tags]

    def render(self, job: Job) -> Rendering:
        queue = self.site.queues[job.queue]
        needs = {"queue": self._yarn_queue(job.queue), **launch.needs(job, queue)}
        shebang, _, rest = launch.job_script(job, queue).partition("\n")
        return Rendering(script=f"{shebang}\n# Asked of YARN: {json.dumps(needs)}\n{rest}")

    async def verify(self, job: Job) -> None:
        if problem := (await self._manager.queues()).why_unusable(self._yarn_queue(job.queue)):
            raise RefusedError(problem)
        # Reading may be open to all, but this needs the identity that a submit needs.
        await self._manager.new_id()

    async def hosts(self) -> list[Host]:
        queues = await self._manager.queues()
        problems = {name: queues.why_unusable(self._yarn_queue(name)) for name in self.site.queues}
        if not (usable := tuple(name for name in problems if not problems[name])):
            raise DriverError(" ".join(problems.values()))
        return await self._manager.hosts(usable)

    async def queue_limits(self) -> Mapping[str, QueueLimits]:
        queues = (await self._manager.queues()).by_name
        found = {name: queues.get(self._yarn_queue(name)) for name in self.site.queues}
        return {name: queue.limits for name, queue in found.items() if queue}

    async def submit(self, job: Job) -> Handle:
        self.render(job)
        deadline = math.inf
        self._submitting += 1
        try:
            while True:
                try:
                    return await self._submit_to_master(job)
                except NotTakenError:
                    deadline = min(deadline, time.monotonic() + self._options.call_timeout)
                    if time.monotonic() > deadline:
                        raise
                await asyncio.sleep(_RETRY_EVERY)
        finally:
            self._submitting -= 1

    async def observe(self, known: Collection[Handle]) -> list[Observation]:
        ours = {one for one in known if one.tag.startswith(self.site.tag_prefix)} | self._waiting
        self._cancelled &= ours
        live = {one.id: one for one in await self._masters.live()}
        by_application: dict[str, list[Handle]] = {name: [] for name in live}
        for handle in ours:
            if name := parts_of(handle)[0]:
                by_application.setdefault(name, []).append(handle)
        # One that is not listed is asked about, to learn why, and to be sure.
        for name in by_application.keys() - live.keys():
            live[name] = await self._manager.application(name)
        groups = await asyncio.gather(
            *(self._observe_in(live[name], handles) for name, handles in by_application.items())
        )
        seen = [one for group in groups for one in group]
        self._waiting -= {one.handle for one in seen if one.state is JobState.ENDED}
        await self._kill_unused(live.values(), seen)
        return seen

    async def cancel(self, handle: Handle) -> None:
        name, number = parts_of(handle)
        if not name or not handle.tag.startswith(self.site.tag_prefix):
            return
        if not number:
            self._cancelled.add(handle)
            return
        application = await self._manager.application(name)
        if application.has_ended or not self._masters.is_ours(application):
            return
        try:
            await self._masters.call(application, "cancel", {"number": number, "tag": handle.tag})
        except DriverError:
            if not (await self._manager.application(name)).has_ended:
                raise

    async def _submit_to_master(self, job: Job) -> Handle:
        application = await self._masters.for_queue(self._yarn_queue(job.queue))
        if application.state in WAITING:
            self._waiting.add(handle := Handle(job.tag, application.id))
            return handle
        order = launch.order(job, self.site.queues[job.queue], self._options, application.id)
        number = await self._masters.call(application, "start", order)
        return Handle(job.tag, f"{application.id}.{number}")

    async def _observe_in(
        self, application: Application, handles: Sequence[Handle]
    ) -> list[Observation]:
        if application.has_ended:
            return [observations.of_ended_application(one, application) for one in handles]
        numbered = {number: one for one in handles if (number := parts_of(one)[1])}
        seen = [
            Observation(one, JobState.ENDED, reason=NodeReason.CANCELLED)
            if one in self._cancelled
            else observations.of_waiting_job(one, application)
            for one in handles
            if not parts_of(one)[1]
        ]
        try:
            listing = await self._masters.call(application, "list", list(numbered))
        except DriverError as error:
            # An idle master may have exited since it was listed.
            if (latest := await self._manager.application(application.id)).has_ended:
                return await self._observe_in(latest, handles)
            # Containers run on without their master, and other queues' masters may be well.
            return seen + [Observation(h, JobState.UNKNOWN, str(error)) for h in numbered.values()]
        return [*seen, *observations.of_listing(application.id, listing, numbered)]

    async def _kill_unused(
        self, applications: Collection[Application], seen: Sequence[Observation]
    ) -> None:
        """Kills queued masters that no job needs. A running master exits by itself once idle."""
        handles = [one.handle for one in seen if one.state is not JobState.ENDED]
        for one in applications:
            if one.state in WAITING and not one.was_placed and self._masters.is_ours(one):
                wanted = {parts_of(handle)[0] for handle in (*handles, *self._waiting)}
                if one.id not in wanted and not self._submitting:
                    with contextlib.suppress(DriverError):  # The next poll tries again.
                        await self._masters.kill(one)

    def _user(self) -> str:
        """Names the account as YARN does. With Kerberos this blocks, and needs a ticket."""
        if self._options.auth != "kerberos":
            return self._options.user_name()
        import gssapi

        try:
            credentials = gssapi.Credentials(usage="initiate")
            if credentials.lifetime != 0:
                return re.split("[/@]", str(credentials.name))[0]
        except gssapi.exceptions.GSSError:
            pass
        raise DriverError(f"There is no valid Kerberos ticket. {KINIT_HINT}")

    def _yarn_queue(self, name: str) -> str:
        return str(self.site.queues[name].partition or name)
