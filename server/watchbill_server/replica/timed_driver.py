"""Wraps a driver, to time its calls to the scheduler and refuse fields that it does not know."""

import contextlib
import dataclasses
import time
from collections.abc import Collection, Iterator
from typing import Any, cast

from watchbill_server.drivers import Driver, Handle, Job, Observation, Rendering
from watchbill_server.drivers.interface import BaseDriver
from watchbill_server.telemetry.metrics import SCHEDULER_DURATION


class TimedDriver:
    """Checks each job, and times `submit`, `observe` and `cancel`. The rest is the driver's own."""

    def __init__(self, driver: BaseDriver) -> None:
        # Nothing is submitted to a pool, observed or cancelled.
        self._driver = cast(Driver, driver)
        self._series = {
            (operation, outcome): SCHEDULER_DURATION.labels(driver.site.cluster, operation, outcome)
            for operation in ("submit", "observe", "cancel")
            for outcome in ("ok", "error")
        }

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def render(self, job: Job) -> Rendering:
        self._refuse_unknown(job)
        return self._driver.render(job)

    async def verify(self, job: Job) -> None:
        self._refuse_unknown(job)
        await self._driver.verify(job)

    async def submit(self, job: Job) -> Handle:
        self._refuse_unknown(job)
        with self._timing("submit"):
            return await self._driver.submit(job)

    async def observe(self, known: Collection[Handle]) -> list[Observation]:
        with self._timing("observe"):
            return await self._driver.observe(known)

    async def cancel(self, handle: Handle) -> None:
        with self._timing("cancel"):
            await self._driver.cancel(handle)

    def _refuse_unknown(self, job: Job) -> None:
        names = (field.name for field in dataclasses.fields(job))
        unknown = (name for name in names if name not in self._driver.honours)
        job.refuse(*unknown, driver=f"{self._driver.site.cluster} cluster's")

    @contextlib.contextmanager
    def _timing(self, operation: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Exception:
            self._series[operation, "error"].observe(time.monotonic() - began)
            raise
        self._series[operation, "ok"].observe(time.monotonic() - began)
