"""Requests, watches and releases the nodes of one Dask cluster, on the cluster's event loop."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable

from distributed.deploy.spec import ProcessInterface

from watchbill._async_client import AsyncClient
from watchbill._convert.node_outcomes import node_failed_error
from watchbill._convert.template_fields import NodeOptions
from watchbill._errors import WatchbillError
from watchbill._handles.base import Changes
from watchbill._results import Node
from watchbill._runtime.background import stop, wait_for
from watchbill._transport.connection import log

_CALL_SECONDS = 10
_STOP_SECONDS = 60


class Job(ProcessInterface):  # type: ignore[misc]
    """Stands for one node. Dask locks `start` and `close`, so neither waits for the service."""

    def __init__(self, jobs: "Jobs", name: str, options: NodeOptions) -> None:
        super().__init__()
        self.name, self.options = name, options
        self.request_id = os.urandom(12).hex()
        self.node: Node | None = None
        self.has_joined = False
        """The scheduler has seen one of its workers."""
        self.is_over = asyncio.Event()
        """It has ended, or is no longer wanted."""
        self._jobs = jobs

    @property
    def job_id(self) -> str | None:
        """The scheduler's id for it, once it is submitted."""
        return (self.node and self.node.job_id) or None

    @property
    def has_ended(self) -> bool:
        return self.node is not None and self.node.state.ended

    async def start(self) -> None:
        self._jobs.add(self)
        await super().start()

    async def close(self) -> None:
        self.is_over.set()
        await super().close()


class Jobs:
    """Requests, follows and releases nodes, with one hold and one watch for them all.

    `on_end` gets each job that ends while it is wanted. `retire` is awaited before a release.
    """

    def __init__(
        self,
        client: AsyncClient,
        on_end: Callable[[Job, WatchbillError], None],
        retire: Callable[[Job], Awaitable[None]],
    ) -> None:
        self.is_closing = False
        self.watch_error: WatchbillError | None = None
        self._client, self._on_end, self._retire = client, on_end, retire
        self._owner = f"dask-{os.urandom(12).hex()}"
        self._live: dict[str, Job] = {}
        self._runs: set[asyncio.Task[None]] = set()
        self._changes = Changes()
        self._follower: asyncio.Task[None] | None = None

    async def open(self) -> None:
        await self._client.hold_nodes(None, self._owner)
        self._follower = asyncio.create_task(self._follow())

    def add(self, job: Job) -> None:
        if not self.is_closing:
            self._live[job.request_id] = job
            self._runs.add(run := asyncio.create_task(self._run(job)))
            run.add_done_callback(self._runs.discard)

    async def output(self, node: Node) -> str:
        async def read() -> bytes:
            return b"".join([chunk.data async for chunk in self._client.stream_logs(None, node.id)])

        try:
            return (await wait_for(_CALL_SECONDS, read())).decode(errors="replace")
        except (WatchbillError, asyncio.TimeoutError) as error:
            return f"The log cannot be read: {str(error) or 'the service does not answer'}"

    async def close(self) -> None:
        """Releases every node, and waits for them to end."""
        self.is_closing = True
        for job in self._live.values():
            job.is_over.set()
        try:
            while runs := set(self._runs):
                ended, _ = await asyncio.wait(runs, timeout=_CALL_SECONDS)
                if not ended:
                    break
            else:
                await self._changes.until(lambda: not self._live or self.watch_error, _STOP_SECONDS)
            if self._live:
                log.warning(
                    "%d Dask nodes may still run; the service releases them after its "
                    "orphan_grace, and `watchbill ls %s` lists them",
                    len(self._live),
                    self._client.app,
                )
        finally:
            self._live.clear()
            if self._follower:
                await stop(self._follower)
            # This ends the calls that are still open, and so the runs.
            await self._client.close()

    async def _run(self, job: Job) -> None:
        """Requests a job's node, and releases it once unwanted. Both calls outlast any outage."""
        try:
            await self._client.request_workers(
                request_id=job.request_id, owner=self._owner, **job.options
            )
        except WatchbillError as error:
            self._end(job, error)
            if error.code not in ("UNAVAILABLE", "INTERNAL"):  # Else it may have been recorded.
                return
        await job.is_over.wait()
        if job.has_ended:
            return
        try:
            if job.has_joined and not self.is_closing:
                await self._retire(job)
        finally:
            await self._release(job)

    async def _release(self, job: Job) -> None:
        try:
            await self._client.release_worker(request_id=job.request_id, no_wait=True)
        except WatchbillError as error:
            if not self.is_closing:
                log.warning("Dask worker %s could not be released: %s", job.name, error)

    async def _follow(self) -> None:
        try:
            async with contextlib.aclosing(self._client.watch_nodes(include_ended=True)) as updates:
                async for update in updates:
                    for node in update.nodes:
                        if job := self._live.get(node.request_id):
                            job.node = node
                            if job.has_ended:
                                subject = f"Dask worker {job.name} (node {node.id})"
                                self._end(job, node_failed_error(subject, node))
        except WatchbillError as error:
            log.error("the Dask cluster no longer watches its nodes: %s", error)
            self.watch_error = error
            self._changes.announce()

    def _end(self, job: Job, error: WatchbillError) -> None:
        self._live.pop(job.request_id, None)
        self._changes.announce()
        if not job.is_over.is_set():
            job.is_over.set()
            self._on_end(job, error)
