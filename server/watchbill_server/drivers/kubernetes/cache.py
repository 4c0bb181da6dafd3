"""Caches this cluster's pods in one namespace by a list and a watch, as an informer does."""

import asyncio
import contextlib
import dataclasses
import time
from collections.abc import Mapping

from watchbill_server.drivers.kubernetes import pods
from watchbill_server.drivers.kubernetes.api import Api
from watchbill_server.util.tasks import ignore_outcome

_WATCH_SECONDS = 60.0
"""Seconds until a relist. A dead watch looks like a quiet one, and an unread one must end."""


class PodCache:
    def __init__(self, api: Api, namespace: str, labels: Mapping[str, str]) -> None:
        self._api, self._namespace, self._labels = api, namespace, labels
        self._watch: asyncio.Task[None] | None = None
        self.pods: dict[str, pods.Pod] = {}
        """By name. A deleted pod stays until the driver removes it: it shows why a job ended."""
        self.listed_at = float("-inf")
        """Every change from before this time is in `pods`."""

    async def refresh(self, newer_than: float) -> None:
        """Lists only if the watch has ended, or the last list is older. Raises DriverError."""
        if self._watch and not self._watch.done() and self.listed_at >= newer_than:
            return
        if self._watch:
            self._watch.cancel()
            self._watch = None
        began = time.monotonic()
        listed, version = await self._api.list_pods(self._namespace, pods.read, labels=self._labels)
        current = {pod.name: pod for pod in listed}
        for name in self.pods.keys() - current.keys():
            current[name] = dataclasses.replace(self.pods[name], is_gone=True)
        self.pods, self.listed_at = current, began
        self._watch = asyncio.create_task(self._watch_until_resync(version))
        self._watch.add_done_callback(ignore_outcome)

    async def _watch_until_resync(self, version: str) -> None:
        with contextlib.suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._apply_events(version), _WATCH_SECONDS)

    async def _apply_events(self, version: str) -> None:
        async for change, manifest in self._api.watch_pods(self._namespace, self._labels, version):
            pod = dataclasses.replace(pods.read(manifest), is_gone=change == "DELETED")
            self.pods[pod.name] = pod
