"""Saves the output that a node's readers still need when its runner is about to exit."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from watchbill.runner.v1.runner_pb2 import LogChunk
from watchbill_server import limits
from watchbill_server.runners.stream import RunnerStream
from watchbill_server.util.tasks import first_of

_SAVE_SECONDS = 3.0
"""The longest that a runner, and so its job, is kept for readers."""
_MOST_SAVED = 256
"""For so many readers at a time."""
_MOST_OWED = 2**20


@dataclass(eq=False)
class Reader:
    offset: int
    saved: deque[LogChunk] = field(default_factory=deque)


class LogReaders:
    def __init__(self) -> None:
        self._by_node: dict[str, set[Reader]] = defaultdict(set)
        self._owed: set[Reader] = set()

    @contextlib.contextmanager
    def reading(self, node_id: str, offset: int) -> Iterator[Reader]:
        self._by_node[node_id].add(reader := Reader(offset))
        try:
            yield reader
        finally:
            self._owed.discard(reader)
            self._by_node[node_id].discard(reader)
            if not self._by_node[node_id]:
                del self._by_node[node_id]

    async def save(self, node_id: str, stream: RunnerStream, *, wait: float) -> None:
        """Copies what readers lack and the store does not keep. It goes at the runner's pace,
        never at a reader's. `wait` gives readers that are on their way time to arrive."""
        stored_from = stream.report.log_end - limits.ARCHIVED_LOG_BYTES
        if stored_from > 0:
            await asyncio.sleep(wait)
            await first_of(self._copy(node_id, stream, stored_from), asyncio.sleep(_SAVE_SECONDS))

    async def _copy(self, node_id: str, stream: RunnerStream, end: int) -> None:
        readers = self._by_node.get(node_id, ())
        behind = [reader for reader in readers if reader.offset < end and not reader.saved]
        behind = behind[: _MOST_SAVED - len(self._owed)]
        self._owed.update(behind)
        offset = min((reader.offset for reader in behind), default=end)
        offset = max(offset, stream.report.log_end - _MOST_OWED)
        while offset < end and (chunk := await stream.read_log(offset, 0)) and chunk.data:
            offset = chunk.offset + len(chunk.data)
            for reader in behind:
                reader.saved.append(chunk)
