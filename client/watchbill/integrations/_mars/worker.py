"""Implements the cluster back end inside a Mars worker."""

import math
import os
from contextlib import aclosing

from watchbill._results import NodeRole
from watchbill._transport.connection import log
from watchbill.integrations._mars import Framework
from watchbill.integrations._mars.member import MemberBackend
from watchbill.integrations._mars.old_ports import OldPorts


class WorkerBackend(MemberBackend):
    _old_ports: OldPorts

    @classmethod
    async def join(
        cls, framework: Framework, lookup_address: str | None, address: str
    ) -> "WorkerBackend":
        # A node has reached the service before, so its silence is an outage and not a typing error.
        outage_timeout = math.inf if "WATCHBILL_NODE_ID" in os.environ else 30
        self = await cls.create(
            NodeRole.WORKER,
            lookup_address,
            address,
            wait_for_service=outage_timeout,
            outage_timeout=outage_timeout,
        )
        self._old_ports = OldPorts(framework, address)
        try:
            self._registration = await self._client.register(None, address, role=NodeRole.WORKER)
            await self._old_ports.open(await self._ready_supervisor())
        except BaseException:
            await self.close()
            raise
        self._follow(framework, address)
        return self

    async def mark_ready(self) -> None:
        await self._old_ports.record()
        await super().mark_ready()

    async def close(self) -> None:
        self._old_ports.close()
        await super().close()

    async def _ready_supervisor(self) -> str:
        """Waits for a ready supervisor. A worker that starts without one misses some actors."""
        async with aclosing(self.watch_supervisors()) as lists:
            while not (supervisors := await anext(lists)):
                log.warning("Waiting for the app %s to have a ready supervisor", self._client.app)
        return supervisors[0]
