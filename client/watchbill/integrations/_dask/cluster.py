"""What all the cluster classes share: Dask's scheduler in this process, and nodes that it owns."""

import asyncio
import atexit
import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Mapping
from typing import Any

from distributed import Security, SpecCluster, Status, exceptions
from distributed.deploy.spec import close_clusters
from distributed.utils import Log, NoOpAwaitable, format_dashboard_link
from tornado.ioloop import PeriodicCallback

from watchbill._async_client import AsyncClient
from watchbill._convert import arguments
from watchbill._convert.arguments import Seconds, checked, optional
from watchbill._errors import ClosedError, InvalidArgumentError, WatchbillError
from watchbill._results import Feasibility, NodeState, RequestCheck
from watchbill._shared.backoff import Backoff
from watchbill._shared.values import parse_memory
from watchbill._transport.connection import log
from watchbill.integrations._dask.adaptive import AdaptiveByJob
from watchbill.integrations._dask.command import WorkerCommand
from watchbill.integrations._dask.jobs import Job, Jobs
from watchbill.integrations._dask.scheduler import (
    cancel_waiting_tasks,
    check_reachable,
    warn_unless_reached,
    where_to_listen,
)

_ADAPTIVE_ROUNDS = 3
_FAILURES_WITH_LOGS = 10
# What Dask's own clusters raise. Older releases have no class for it.
_StartTimeoutError: Any = getattr(exceptions, "WorkerStartTimeoutError", asyncio.TimeoutError)

# Once more, so that it runs before watchbill's clients are closed, whichever was imported first.
atexit.register(close_clusters)


class NodeCluster(SpecCluster):  # type: ignore[misc]
    """Scales, replaces and releases the nodes that run `command`. It closes `client`."""

    def __init__(
        self,
        client: AsyncClient,
        command: WorkerCommand,
        *,
        n_workers: int,
        scheduler_cls: type,
        scheduler_options: Mapping[str, Any],
        interface: str | None,
        security: Security | None,
        **spec_options: Any,
    ) -> None:
        self._client, self._command = client, command
        self._first_count = checked("n_workers", arguments.whole_number(0), n_workers)
        self._jobs = Jobs(self._client, self._on_end, self._retire)
        self._numbers = itertools.count()
        self._backoff = Backoff(first=1, longest=60)
        self._paused_until = -math.inf
        self._failure: WatchbillError | None = None
        """Why a worker last failed to start, since the cluster was last scaled."""
        self._failed: deque[Job] = deque(maxlen=_FAILURES_WITH_LOGS)

        scheduler = {"port": 0, "dashboard": True, "security": security, **scheduler_options}
        if interface and "host" not in scheduler:
            scheduler.setdefault("interface", interface)
        worker: dict[str, Any] = {"cls": self._new_job}
        if self._command.processes > 1:
            worker["group"] = self._command.suffixes
        try:
            super().__init__(
                scheduler={"cls": scheduler_cls, "options": scheduler},
                worker=worker,
                security=security,
                **spec_options,
            )
        except WatchbillError:
            self._loop_runner.stop()
            raise
        self._name, self.quiet = type(self).__name__, True

    @property
    def app(self) -> str:
        """The app under which watchbill lists the nodes."""
        return str(self._client.app)

    @property
    def dashboard_link(self) -> str:
        """The URL of Dask's dashboard."""
        # Dask's own cuts an IPv6 host at its first colon.
        port = self.scheduler_info.get("services", {}).get("dashboard")
        host, is_ipv6, _ = self.scheduler_address.partition("://")[2].partition("]")
        link = format_dashboard_link(f"{host}]", port) if port and is_ipv6 else None
        return str(link or super().dashboard_link)

    def scale(
        self,
        n: int | None = None,
        jobs: int = 0,
        memory: int | str | None = None,
        cores: int | None = None,
    ) -> Any:
        """Keeps enough nodes for `n` workers, `memory` and `cores`, and at least `jobs`."""
        count = checked("jobs", arguments.whole_number(0), jobs)
        if workers := optional("n", arguments.whole_number(0), n):
            count = max(count, math.ceil(workers / self._command.processes))
        if size := optional("memory", parse_memory, memory or None):
            count = max(count, math.ceil(size / self._memory_per_worker()))
        if threads := optional("cores", arguments.whole_number(0), cores):
            count = max(count, math.ceil(threads / self._threads_per_worker()))
        if count and self._jobs.is_closing:
            raise ClosedError("the cluster has been closed; make a new one")

        async def on_the_loop() -> None:
            self._keep(count)

        if self.asynchronous:
            self._keep(count)
            return NoOpAwaitable()
        return None if self._jobs.is_closing else self.sync(on_the_loop)

    scale_up = scale
    """Dask's other name for `scale`."""

    def adapt(
        self,
        *,
        minimum: int = 0,
        maximum: float = math.inf,
        minimum_jobs: int | None = None,
        maximum_jobs: int | None = None,
        **options: Any,
    ) -> Any:
        """Scales with the load. `minimum` and `maximum` are workers, rounded up to whole nodes."""
        each = self._command.processes
        most = maximum if maximum == math.inf else math.ceil(maximum / each)
        return super().adapt(
            AdaptiveByJob,
            minimum=math.ceil(minimum / each) if minimum_jobs is None else minimum_jobs,
            maximum=most if maximum_jobs is None else maximum_jobs,
            command=self._command,
            is_paused=lambda: time.monotonic() < self._paused_until,
            **options,
        )

    # What SpecCluster calls. To it, a "worker" is a job.

    async def _start(self) -> None:
        if self.status is not Status.created:
            await super()._start()
            return
        try:
            options = self.scheduler_spec["options"]
            check_reachable(self._client, options)
            await self._check()
            if not options.get("host"):
                options |= await where_to_listen(self._client, options.get("interface"))
            await self._jobs.open()
            self.periodic_callbacks["no-workers"] = PeriodicCallback(self._cancel_stuck_tasks, 500)
            await super()._start()
            await warn_unless_reached(self._client, self.scheduler)
        except BaseException:
            await self._close()
            raise
        if self._first_count:
            self.scale(self._first_count)

    async def _close(self) -> None:
        if self._adaptive:
            self._adaptive.stop()
        try:
            await self._jobs.close()
        finally:
            await super()._close()

    async def _wait_for_workers(self, n_workers: int = 0, timeout: Seconds | None = None) -> None:
        seconds = optional("timeout", arguments.seconds, timeout or None) or math.inf
        deadline = self.loop.time() + seconds
        while True:
            known = self.scheduler_info["workers"]
            running = sum(worker.address in known for worker in self.scheduler.running)
            if running >= n_workers:
                return
            if self._jobs.is_closing:
                raise ClosedError("the cluster was closed before its workers came")
            if self._failure and len(self.plan | self.observed) < n_workers:
                raise self._failure
            if self._jobs.watch_error:
                raise self._jobs.watch_error
            if self.loop.time() > deadline:
                raise _StillWaitingError(running, n_workers, seconds, self._delays())
            await asyncio.sleep(0.05)

    async def _get_logs(
        self, cluster: bool = True, scheduler: bool = True, workers: Any = True
    ) -> Any:
        logs = await super()._get_logs(cluster, scheduler, workers)
        if workers is True:
            nodes = {j.name: j.node for j in (*self._failed, *self.workers.values()) if j.node}
            outputs = await asyncio.gather(*map(self._jobs.output, nodes.values()))
            logs.update(zip(nodes, map(Log, outputs), strict=True))
        return logs

    def _update_worker_status(self, op: str, msg: Any) -> None:
        for worker in msg["workers"].values() if op == "add" else ():
            # Flags that we do not read can give a job several workers, as NAME-0 and so on.
            name = str(worker["name"])
            job = self.workers.get(name) or self.workers.get(name.rpartition("-")[0])
            if job and not job.has_joined:
                job.has_joined = True
                self._backoff.reset()
                self._paused_until = -math.inf
        super()._update_worker_status(op, msg)

    def _new_worker_name(self, _: int) -> str:
        """Returns a name that was never used, since an earlier worker may still be stopping."""
        return f"{self.name}-{next(self._numbers)}"

    def _threads_per_worker(self) -> int:
        return self._command.cores

    def _memory_per_worker(self) -> int:
        if not self._command.memory:
            raise InvalidArgumentError("memory: to scale by it, give the cluster a node's memory")
        return self._command.memory

    def _new_job(self, scheduler: str, name: str) -> Job:
        return Job(self._jobs, name, self._command.node_options(scheduler, name))

    # Keeping the nodes

    async def _check(self) -> RequestCheck:
        """Raises if no node could ever run."""
        trial = self._command.node_options("scheduler:8786", self.name)
        check = await self._client.check_request(**trial)
        if check.feasibility is Feasibility.NEVER:
            raise InvalidArgumentError(check.message)
        return check

    def _keep(self, count: int) -> None:
        def progress(name: str) -> tuple[bool, bool]:
            job = self.workers.get(name)
            return bool(job and job.has_joined), bool(job and job.node and job.node.pid)

        self._failure = None
        # The sort is stable, so of the queued jobs the oldest keep their places.
        for name in sorted(self.worker_spec, key=progress, reverse=True)[count:]:
            del self.worker_spec[name]
        while len(self.worker_spec) < count:
            self.worker_spec.update(self.new_worker_spec())
        if self.status is Status.running:
            self.loop.add_callback(self._correct_state)

    async def _retire(self, job: Job) -> None:
        """Moves a job's results to other workers. SpecCluster tries to, by the wrong names."""
        names = self._command.worker_names(job.name)
        await self.scheduler.retire_workers(names=names, remove=False)

    def _on_end(self, job: Job, error: WatchbillError) -> None:
        if self.worker_spec.pop(job.name, None) is None:
            return
        self._log(str(error))
        if not job.has_joined:
            log.error("a worker did not start: %s", error)
            self._failed.append(job)
            self._failure = error
            # Workers that fail during a pause count as one failure, and extend the pause.
            if time.monotonic() >= self._paused_until:
                self._backoff.fail()
            self._paused_until = time.monotonic() + self._backoff.delay
            if self._backoff.failures >= _ADAPTIVE_ROUNDS:
                self._cancel_tasks_if_no_worker_is_left()
        elif job.node and job.node.state is NodeState.FAILED and job.node.reason != "cancelled":
            log.warning("replacing a worker: %s", error)
            self._failed.append(job)
            self.worker_spec.update(self.new_worker_spec())
        self.loop.add_callback(self._correct_state)

    def _cancel_stuck_tasks(self) -> None:
        """Cancels tasks that no worker will run, unless adaptive scaling will try again."""
        if not (self._adaptive and self._adaptive.periodic_callback):
            self._cancel_tasks_if_no_worker_is_left()

    def _cancel_tasks_if_no_worker_is_left(self) -> None:
        if self._failure and not self.worker_spec and not self.scheduler.workers:
            cancel_waiting_tasks(self.scheduler, str(self._failure))

    def _delays(self) -> str:
        late = Counter(
            (job.node.message or "started, and not yet connected") if job.node else "not recorded"
            for job in self.workers.values()
            if not job.has_joined
        )
        causes = "; ".join(f"{count}: {cause}" for cause, count in late.most_common(3))
        return causes or "no more are asked for; call scale() or adapt()"


class _StillWaitingError(_StartTimeoutError):  # type: ignore[misc]
    def __init__(self, available: int, expected: int, timeout: float, causes: str = "") -> None:
        super().__init__(available, expected, timeout)
        self._message = f"Only {available}/{expected} workers arrived after {timeout} s ({causes})"

    def __str__(self) -> str:
        return self._message
