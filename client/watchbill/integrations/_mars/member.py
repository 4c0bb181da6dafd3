"""Keeps a Mars process listed as Mars itself sees it: starting, ready, then gone."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from watchbill._backend import ClusterBackend
from watchbill._errors import WatchbillError
from watchbill._transport.connection import log
from watchbill.integrations._mars import Framework

_START_POLL_SECONDS = 0.05
_STOP_POLL_SECONDS = 1.0
_RETRY_SECONDS = 10.0


class MemberBackend(ClusterBackend):
    """Polls Mars for this process's state, since Mars reports neither readiness nor stopping."""

    def _follow(self, framework: Framework, address: str) -> None:
        self._framework, self._address = framework, address
        self._follower = asyncio.create_task(self._track_state())

    async def watch_supervisors(self) -> AsyncGenerator[list[str], None]:
        """Yields supervisors for ever: Mars drops a watch that raises, and spins if it ends."""
        while True:
            try:
                async with aclosing(super().watch_supervisors()) as lists:
                    async for addresses in lists:
                        yield addresses
            except WatchbillError as error:
                log.warning("watchbill cannot watch the supervisors, and will try again: %s", error)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _track_state(self) -> None:
        uploader = await self._uploader()
        await uploader.wait_node_ready()
        try:
            await self.mark_ready()
        except WatchbillError as error:
            log.warning("watchbill does not list %s as ready: %s", self._address, error)
        await self._while_ready(uploader)
        await self.close()

    async def _uploader(self) -> Any:
        """Waits for the actor that reports this process to the supervisor, and returns it."""
        oscar = self._framework.oscar
        # Not through ClusterAPI.create, which would share a failed attempt with Mars's own calls.
        while True:
            with suppress(oscar.ActorNotExist):
                return await oscar.actor_ref("NodeInfoUploaderActor", address=self._address)
            await asyncio.sleep(_START_POLL_SECONDS)

    async def _while_ready(self, uploader: Any) -> None:
        """Returns once Mars has stopped its services, which need not end the process."""
        oscar = self._framework.oscar
        with suppress(oscar.ActorNotExist, oscar.ServerClosed, OSError):
            while await uploader.is_node_ready():
                await asyncio.sleep(_STOP_POLL_SECONDS)
