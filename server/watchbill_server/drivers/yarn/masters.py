"""Finds, starts and calls the application masters of one cluster."""

import asyncio
import re
import time
from importlib.resources import files
from typing import Any

import httpx

from watchbill_server.drivers import DriverError, NoAnswerError, RefusedError, Site, TryLaterError
from watchbill_server.drivers.yarn import launch, observations, parse
from watchbill_server.drivers.yarn.keys import Keys, server_name
from watchbill_server.drivers.yarn.manager import Manager, cause_of
from watchbill_server.drivers.yarn.options import YarnOptions
from watchbill_server.drivers.yarn.parse import Application
from watchbill_server.util.tasks import ignore_outcome

_PLACEMENT_TIMEOUT = 10.0
_START_TIMEOUT = 90.0
"""Seconds that submits wait for a placed master to start, before its jobs are shown as queued."""
_POLL_INTERVAL = 0.2
_PASSES = re.compile(r"is STOPPED|already has \d+ applications")
"""The Capacity Scheduler's words for a queue that is being drained, or is at its cap."""


class NotTakenError(NoAnswerError):
    """The master certainly did not act on the call. It may be ending, or restarting."""


class Masters:
    def __init__(self, site: Site) -> None:
        self._options: YarnOptions = site.options
        self._cluster = site.cluster
        self._tag = site.tag_prefix.rstrip("-")
        self._keys = Keys(site.secret)
        self._searches: dict[str, asyncio.Task[Application]] = {}
        self._killed: set[str] = set()
        self.manager = Manager(self._options)

    async def live(self) -> list[Application]:
        tagged = await self.manager.live_applications(applicationTags=self._tag)
        return list(filter(self.is_ours, tagged))

    def is_ours(self, application: Application) -> bool:
        return self._keys.proof(application.id) in application.tags

    async def for_queue(self, queue: str) -> Application:
        """Finds or starts a queue's master, which may still be queued. Callers share one search."""
        search = self._searches.get(queue)
        if search is None or search.done():
            search = self._searches[queue] = asyncio.create_task(self._search(queue))
            search.add_done_callback(ignore_outcome)
        return await asyncio.shield(search)

    async def kill(self, application: Application) -> None:
        """Kills a master, and gives it no more jobs. YARN takes a while; repeats are harmless."""
        self._killed.add(application.id)
        await self.manager.kill(application.id)

    async def call(self, application: Application, name: str, body: Any) -> Any:
        where = f"The master of {application.id}"
        if not application.address:
            raise NotTakenError(f"{where} is not running: {observations.summary(application)}")
        where += f" at {application.address}"
        try:
            async with httpx.AsyncClient(
                verify=self._keys.trust, timeout=self._options.call_timeout, trust_env=False
            ) as client:
                answer = await client.post(
                    f"https://{application.address}/v1/{name}",
                    json=body,
                    headers={"Authorization": self._keys.password(application.id)},
                    extensions={"sni_hostname": server_name(application.id)},
                )
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise NotTakenError(
                f"{where} cannot be reached: {cause_of(error)}. "
                "If its host is lost, YARN replaces it after 10 minutes by default. "
                "If not, let the service connect to any port of YARN's hosts."
            ) from None
        except httpx.HTTPError as error:
            # An idle master may exit in the middle of a call. It finishes only with no job.
            has_left = (await self.manager.application(application.id)).state == "FINISHED"
            kind = NotTakenError if has_left else DriverError
            raise kind(f"{where} gave no answer: {cause_of(error)}.") from None
        if answer.status_code == 422:
            raise RefusedError(answer.json())
        if not answer.is_success:
            raise NotTakenError(f"{where} answers {answer.status_code}: {answer.text}")
        return answer.json()

    async def _search(self, queue: str) -> Application:
        name = f"watchbill {self._cluster} {queue}"
        live = [one for one in await self.live() if one.name == name]
        usable = [one for one in live if one.id not in self._killed]
        if usable:
            application = min(usable, key=lambda one: (one.state != parse.RUNNING, one.id))
        else:
            application = await self.manager.application(await self._start(name, queue))
        started = time.monotonic() - application.age
        while not (application.address or application.has_ended):
            timeout = _START_TIMEOUT if application.was_placed else _PLACEMENT_TIMEOUT
            if time.monotonic() - started > timeout:
                break
            await asyncio.sleep(_POLL_INTERVAL)
            application = await self.manager.application(application.id)
        if application.state in ("FAILED", "KILLED"):
            why = observations.why_failed(application)
            kind = TryLaterError if _PASSES.search(why) else RefusedError
            raise kind(f"The master of {application.id} did not start. {why}")
        return application

    async def _start(self, name: str, queue: str) -> str:
        """Submits a master. If the answer is lost, the next search finds it by its tags."""
        folder = files("watchbill_server.drivers.yarn") / "master"
        sources = {one.name: one.read_text() for one in folder.iterdir()}
        application_id = await self.manager.new_id()
        await self.manager.submit(
            launch.application(
                application_id,
                name,
                queue,
                [self._tag, self._keys.proof(application_id)],
                launch.master_script(self._options, sources),
                self._keys.for_master(application_id),
                self._options.master_memory,
            )
        )
        return application_id
