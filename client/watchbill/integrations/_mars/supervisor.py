"""Implements the cluster back end inside a Mars supervisor."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from typing import Any, ClassVar

from watchbill._convert.arguments import Seconds, optional, seconds
from watchbill._errors import TimedOutError, UnavailableError, WatchbillError
from watchbill._handles.workers import AsyncWorkers
from watchbill._results import NodeRole
from watchbill._runtime.background import stop
from watchbill._shared.backoff import Backoff
from watchbill._transport.connection import log
from watchbill.integrations._mars import Framework
from watchbill.integrations._mars.member import MemberBackend
from watchbill.integrations._mars.notifications import report_nodes

_RELEASE_RETRY_SECONDS = 1.0


class SupervisorBackend(MemberBackend):
    """Requests workers and owns them, since they can serve no later supervisor."""

    by_address: ClassVar[dict[str, "SupervisorBackend"]] = {}
    _owned: set[AsyncWorkers]
    _backoff: Backoff

    @classmethod
    async def join(
        cls, framework: Framework, lookup_address: str | None, address: str
    ) -> "SupervisorBackend":
        self = await cls.create(NodeRole.SUPERVISOR, lookup_address, address)
        self._owned, self._backoff = set(), Backoff(first=1, longest=60)
        self._follow(framework, address)
        cls.by_address[address] = self
        return self

    async def close(self) -> None:
        if self.by_address.get(self._address) is self:
            del self.by_address[self._address]
        await super().close()

    async def get_supervisors(self, filter_ready: bool = True) -> list[str]:
        return self._with_itself(await super().get_supervisors(filter_ready))

    async def watch_supervisors(self) -> AsyncGenerator[list[str], None]:
        async with aclosing(super().watch_supervisors()) as lists:
            async for addresses in lists:
                if others := set(addresses) - {self._address}:
                    log.warning(
                        "The app %s has another supervisor, at %s, and computations can hang "
                        "with two. Stop one, or give each cluster an app of its own",
                        self._client.app,
                        ", ".join(sorted(others)),
                    )
                yield self._with_itself(addresses)

    async def request_worker(  # type: ignore[override]
        self,
        worker_cpu: float | None = None,
        worker_mem: int | str | None = None,
        timeout: Seconds | None = None,
    ) -> str | None:
        """Starts a worker. On failure, backs off and returns None: errors kill the autoscaler."""
        deadline = time.monotonic() + (optional("timeout", seconds, timeout) or math.inf)
        try:
            [address] = await self._start(1, timeout, cpu=worker_cpu, memory_bytes=worker_mem)
        except WatchbillError as error:
            log.warning("watchbill could not start a worker: %s", error)
            await asyncio.sleep(min(self._backoff.fail(), deadline - time.monotonic()))
            return None
        self._backoff.reset()
        return address

    async def request_workers(self, worker_num: int, timeout: Seconds | None = None) -> list[str]:
        """Starts all the workers, or raises and leaves none. Only Xorbits calls this."""
        with _as_built_in_error():
            return await self._start(worker_num, timeout)

    async def release_worker(self, address: str) -> None:
        """Releases a worker, retrying through any outage, since the autoscaler asks only once."""
        with _as_built_in_error():
            while not await self._try_release(address):
                await asyncio.sleep(_RELEASE_RETRY_SECONDS)
        await self._forget_ended()

    async def reconstruct_worker(self, address: str) -> None:
        with _as_built_in_error():
            await super().reconstruct_worker(address)

    def _with_itself(self, addresses: list[str]) -> list[str]:
        """Adds this supervisor to a list, through which Mars finds its own actors at start-up."""
        return sorted({*addresses, self._address})

    async def _while_ready(self, uploader: Any) -> None:
        reporter = asyncio.create_task(report_nodes(self._client, self._framework, self._address))
        try:
            await super()._while_ready(uploader)
        finally:
            await stop(reporter)

    async def _start(self, count: int, timeout: Seconds | None, **sizes: Any) -> list[str]:
        # A worker's port opens seconds before its supervisor knows it, so no other check will do.
        workers = await self._client.workers(
            count=count, timeout=timeout or None, ready="self", **sizes
        )
        try:
            addresses = await _ready_addresses(workers)
        except BaseException:
            await _close(workers)
            raise
        self._owned.add(workers)
        return addresses

    async def _try_release(self, address: str) -> bool:
        try:
            await super().release_worker(address)
        except UnavailableError as error:
            log.warning("watchbill could not release %s, and will try again: %s", address, error)
            return False
        return True

    async def _forget_ended(self) -> None:
        ended = {each for each in self._owned if all(node.state.ended for node in each.nodes)}
        self._owned -= ended
        for workers in ended:
            await _close(workers)


async def _ready_addresses(workers: AsyncWorkers) -> list[str]:
    """Waits for the workers' addresses, and logs now and then what the workers wait for."""
    reminders = Backoff(first=10, longest=600)
    while True:
        try:
            return [node.address for node in await workers.wait(reminders.fail())]
        except TimedOutError as error:
            if error.reason != "WAIT_TIMED_OUT":
                raise
        causes = {f"{node.id}: {node.message}" for node in workers.nodes if node.message}
        log.warning("watchbill is still waiting for a worker. %s", min(causes, default=""))


async def _close(workers: AsyncWorkers) -> None:
    try:
        await workers.close()
    except WatchbillError as error:
        log.warning("%s", error)


@contextmanager
def _as_built_in_error() -> Iterator[None]:
    """Raises built-in errors in place of watchbill's, which Mars's caller may fail to unpickle."""
    try:
        yield
    except WatchbillError as error:
        kinds = (kind for kind in (ValueError, TimeoutError) if isinstance(error, kind))
        raise next(kinds, RuntimeError)(f"watchbill: {error}") from None
