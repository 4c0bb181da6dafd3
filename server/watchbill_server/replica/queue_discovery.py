"""Finds the queues of clusters that have `discover_queues`, at start-up and as they are added."""

import asyncio
import contextlib
import time
from typing import cast

from watchbill_server.config import Config
from watchbill_server.drivers import DriverError
from watchbill_server.drivers.batch.options import BatchOptions
from watchbill_server.drivers.discovery import Discovery, Partitions
from watchbill_server.util.tasks import ignore_outcome

_LEAST_PAUSE = 1.0
"""Seconds between queries, so that callers cannot make us flood a scheduler."""
_PATIENCE = 5.0


class QueueDiscovery:
    def __init__(self, config: Config) -> None:
        self.found: dict[str, Partitions] = {}
        """By cluster, its scheduler's last answer."""
        self.schedulers = {
            name: Discovery(cluster.driver_name, cast(BatchOptions, cluster.options))
            for name, cluster in config.clusters.items()
            if cluster.discovers_queues
        }
        self._query: asyncio.Task[None] | None = None
        self._next_at = 0.0

    def begin(self) -> "asyncio.Task[None]":
        """Starts a query, unless one is under way."""
        if self._query is None or self._query.done():
            self._query = asyncio.create_task(self._ask_all())
            self._query.add_done_callback(ignore_outcome)
        return self._query

    async def wait(self, query: "asyncio.Task[None]") -> None:
        """Waits a short while for a query. A scheduler that is slow holds nothing up."""
        if (await asyncio.wait([query], timeout=_PATIENCE))[0]:
            query.result()

    def close(self) -> None:
        if self._query:
            self._query.cancel()

    async def _ask_all(self) -> None:
        await asyncio.sleep(self._next_at - time.monotonic())
        await asyncio.gather(*map(self._ask, self.schedulers))
        self._next_at = time.monotonic() + _LEAST_PAUSE

    async def _ask(self, name: str) -> None:
        # The cluster's controller reports a scheduler that does not answer.
        with contextlib.suppress(DriverError):
            self.found[name] = await self.schedulers[name].partitions()
