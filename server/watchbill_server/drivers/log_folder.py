"""Reads and removes the logs that runners write to a cluster's shared folder."""

import asyncio
import contextlib
import math
import os
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from watchbill._shared import log_segments

T = TypeVar("T")
_PIECE_BYTES = 2**18


class LogFolder:
    """Has a folder for each node that has written anything."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Threads of its own, so that readers of a slow disk hold up nothing else.
        self._threads = ThreadPoolExecutor(4, thread_name_prefix="logs")

    async def read(self, node_id: str, offset: int) -> tuple[int, bytes]:
        """Returns some bytes and where they start: at `offset`, or at the next that is kept."""
        return await self._run(lambda: log_segments.read(self._of(node_id), offset, _PIECE_BYTES))

    async def end(self, node_id: str, before: float = math.inf) -> int:
        return await self._run(lambda: log_segments.end(self._of(node_id), before))

    async def node_ids(self) -> list[str]:
        with contextlib.suppress(OSError):
            return await self._run(lambda: os.listdir(self.path))
        return []

    async def sizes(self, node_ids: Iterable[str]) -> dict[str, dict[int, int]]:
        """Returns the size of each node's segments, by their starts and in order."""

        def measure(folder: str) -> dict[int, int]:
            return {one: log_segments.size_of(folder, one) for one in log_segments.starts(folder)}

        return await self._run(lambda: {one: measure(self._of(one)) for one in node_ids})

    async def remove(self, node_ids: Iterable[str], segments: Iterable[tuple[str, int]]) -> None:
        def work() -> None:
            for node_id in node_ids:
                shutil.rmtree(self._of(node_id), ignore_errors=True)
            for node_id, start in segments:
                log_segments.remove(self._of(node_id), start)

        await self._run(work)

    def _of(self, node_id: str) -> str:
        return f"{self.path}/{node_id}"

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)
