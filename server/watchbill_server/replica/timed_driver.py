"""Wraps a driver, to record how long its calls to the scheduler take."""

import contextlib
import time
from collections.abc import Collection, Iterator
from typing import Any

from watchbill_server.drivers import Driver, Handle, Job, Observation
from watchbill_server.telemetry.metrics import SCHEDULER_DURATION


class TimedDriver:
    """Times `submit`, `observe` and `cancel`. Every other attribute is the driver's own."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._series = {
            (operation, outcome): SCHEDULER_DURATION.labels(driver.site.cluster, operation, outcome)
            for operation in ("submit", "observe", "cancel")
            for outcome in ("ok", "error")
        }

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    async def submit(self, job: Job) -> Handle:
        with self._timing("submit"):
            return await self._driver.submit(job)

    async def observe(self, known: Collection[Handle]) -> list[Observation]:
        with self._timing("observe"):
            return await self._driver.observe(known)

    async def cancel(self, handle: Handle) -> None:
        with self._timing("cancel"):
            await self._driver.cancel(handle)

    @contextlib.contextmanager
    def _timing(self, operation: str) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        except Exception:
            self._series[operation, "error"].observe(time.monotonic() - began)
            raise
        self._series[operation, "ok"].observe(time.monotonic() - began)
