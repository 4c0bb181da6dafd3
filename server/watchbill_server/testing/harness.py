"""Gives the contract suite drivers, made as the service makes them, and the scheduler's listing."""

import asyncio
import base64
import itertools
import os
import secrets
import time
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any, TypeVar, cast

from watchbill.runner.v1.runner_pb2 import Ticket
from watchbill_server.config import load_config
from watchbill_server.drivers import Driver, Handle, Job, JobState, Observation, Site
from watchbill_server.util.files import private_folder

_T = TypeVar("_T")

SchedulerJobs = Callable[[], Iterable[str]]
"""Gives a line for each job that the scheduler holds, queued or running, with its tag in it."""

_PAUSE = 0.1
# A job that a failed test has left behind ends by itself after this long.
_ABANDONED_SECONDS = 600


class DriverHarness:
    """Calls drivers from a blocking test, on an event loop of its own."""

    def __init__(
        self, config: str, folder: Path, scheduler_jobs: SchedulerJobs, timeout: float
    ) -> None:
        (folder / "config.toml").write_text(config)
        loaded = load_config(folder / "config.toml")
        if len(loaded.clusters) != 1:
            raise ValueError("The contract's config must have exactly one cluster.")
        ((self._name, self._cluster),) = loaded.clusters.items()
        self._settings, self._folder = loaded.settings, folder
        self._scheduler_jobs, self._timeout = scheduler_jobs, timeout
        self._loop = asyncio.new_event_loop()
        self._secret = secrets.token_bytes()
        self._numbers = itertools.count()
        self._submitted: list[tuple[Driver, Handle]] = []
        self.queue = self._settings.default_queue.strip().partition("/")[2] or next(
            iter(self._cluster.queues)
        )
        self.queue_path = f"{self._name}/{self.queue}"
        self.simulated = self._cluster.driver.simulated
        self.prefix = new_prefix()

    def run(self, call: Coroutine[Any, Any, _T]) -> _T:
        return self._loop.run_until_complete(asyncio.wait_for(call, self._timeout))

    def until(self, condition: Callable[[], _T | None], what: str) -> _T:
        deadline = time.monotonic() + self._timeout
        while not (result := condition()):
            assert time.monotonic() < deadline, f"Waited {self._timeout:g} s until {what}."
            self.run(asyncio.sleep(_PAUSE))
        return result

    def driver(self, prefix: str = "") -> Driver:
        """Makes a driver as another replica would: it shares no memory or folder with the rest."""
        site = Site(
            self._name,
            prefix or self.prefix,
            private_folder(self._folder / f"driver{next(self._numbers)}"),
            self._cluster.options,
            self._cluster.queues,
            self._settings.stop_grace,
            self._secret,
        )

        async def make() -> Driver:
            return cast(Driver, self._cluster.driver(site))

        return self.run(make())

    def job(self, prefix: str = "", **fields: Any) -> Job:
        """Makes a job whose runner waits for a service that never comes, and calls no address."""
        ticket = Ticket(credential=secrets.token_hex(), client_file=os.devnull)
        ticket.give_up_after.FromSeconds(_ABANDONED_SECONDS)
        fields.setdefault("ticket", base64.b64encode(ticket.SerializeToString()).decode())
        tag = f"{prefix or self.prefix}test-{secrets.token_hex(5)}"
        return Job(tag, "contract", self.queue, **fields)

    def submit(self, driver: Driver, job: Job) -> Handle:
        handle = self.run(driver.submit(job))
        self._submitted.append((driver, handle))
        return handle

    def live(self, driver: Driver, *known: Handle) -> dict[str, Observation]:
        """The jobs that have not ended, by tag."""
        seen = [one for one in self.run(driver.observe(known)) if one.state is not JobState.ENDED]
        by_tag = {one.handle.tag: one for one in seen}
        assert len(by_tag) == len(seen), f"A job is listed twice: {seen}"
        return by_tag

    def until_running(self, driver: Driver, handle: Handle) -> Observation:
        def running() -> Observation | None:
            seen = self.live(driver, handle).get(handle.tag)
            assert seen, f"The job has ended: {self.run(driver.observe([handle]))}"
            return seen if seen.state is JobState.RUNNING else None

        return self.until(running, f"job {handle.job_id} runs")

    def cancel_until_ended(self, driver: Driver, handle: Handle) -> None:
        def has_ended() -> bool:
            self.run(driver.cancel(handle))
            return handle.tag not in self.live(driver, handle)

        self.until(has_ended, f"job {handle.job_id} has ended")

    def listed(self, part_of_tag: str) -> list[str]:
        """Gives the lines of the scheduler's own job listing that contain `part_of_tag`."""
        return [line for line in self._scheduler_jobs() if part_of_tag in line]

    def until_unlisted(self, part_of_tag: str) -> None:
        self.until(lambda: not self.listed(part_of_tag), f"the scheduler has no {part_of_tag}")

    def close(self) -> None:
        try:
            for driver, handle in self._submitted:
                self.cancel_until_ended(driver, handle)
        finally:
            self._loop.run_until_complete(_end_other_tasks())
            self._loop.close()


def new_prefix() -> str:
    return f"wb-{secrets.token_hex(4)}-{secrets.token_hex(3)}-"


async def _end_other_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
