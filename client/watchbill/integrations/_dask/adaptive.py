"""Scales a Dask cluster with its load, in whole nodes and with backoff after failures."""

import math
from collections.abc import Callable
from typing import Any

from distributed import Adaptive

from watchbill.integrations._dask.command import WorkerCommand


class AdaptiveByJob(Adaptive):  # type: ignore[misc]
    """Scales by jobs. Scaling by workers, Dask would cancel a job to shed one of its processes."""

    def __init__(
        self, cluster: Any, *, command: WorkerCommand, is_paused: Callable[[], bool], **options: Any
    ) -> None:
        self._command, self._is_paused = command, is_paused
        if command.processes > 1:
            options.setdefault("worker_key", _job_of_process)
        super().__init__(cluster, **options)

    @property
    def plan(self) -> set[str]:
        return set(self.cluster.worker_spec)

    @property
    def requested(self) -> set[str]:
        return self.plan & set(self.cluster.workers)

    @property
    def observed(self) -> set[str]:
        return set(map(self._command.job_of, self.cluster.observed))

    async def target(self) -> int:
        workers: int = await super().target()
        return math.ceil(workers / self._command.processes)

    async def workers_to_close(self, target: int) -> list[str]:
        workers = await super().workers_to_close(target * self._command.processes)
        return list(set(map(self._command.job_of, workers)))

    async def scale_up(self, n: int) -> None:
        if not self._is_paused():
            await self.cluster.scale(jobs=n)

    async def scale_down(self, workers: list[str]) -> None:
        names = [name for job in workers for name in self._command.worker_names(job)]
        await super().scale_down(names)


def _job_of_process(worker: Any) -> str:
    return str(worker.name).rpartition("-")[0]
