"""Reads a node's output: from its runner while that lives, and afterwards from the store."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable

from watchbill.v1.cluster_pb2 import StreamLogsResponse
from watchbill_server.allocation.nodes import find_node
from watchbill_server.allocation.runners import RECONNECT_PATIENCE, Runners
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.records.records_pb2 import ArchivedLog, NodeRecord
from watchbill_server.store.state import ARCHIVE_PREFIX, has_ended
from watchbill_server.store.store import Store

Relay = Callable[[str, int], AsyncIterator[StreamLogsResponse]]
"""Reads from an offset through the replica at an address."""

_LONG_POLL = 10.0


class Logs:
    def __init__(self, store: Store, runners: Runners) -> None:
        self._store = store
        self._state = store.state
        self._runners = runners

    async def read(
        self, node_id: str, offset: int, follow: bool, relay: Relay | None
    ) -> AsyncGenerator[StreamLogsResponse, None]:
        """With no relay, this is itself a relayed call, and gives up if the runner is elsewhere."""
        state = self._state
        deadline = time.monotonic() + RECONNECT_PATIENCE
        topics = (state.nodes.topic(node_id), (self._runners, node_id))
        with state.notices.subscribe(*topics) as changes:
            while True:
                record = find_node(state, "", node_id)
                link = self._runners.links.get(node_id)
                if not record.runner_id:
                    if piece := await self._archived(record, offset):
                        offset = piece.offset + len(piece.data)
                        yield piece
                    if not follow or has_ended(record.node):
                        return
                    await changes.next()
                elif link:
                    stop_at = None
                    while chunk := await link.read_log(offset, _LONG_POLL if follow else 0):
                        if chunk.data:
                            offset = chunk.offset + len(chunk.data)
                            yield StreamLogsResponse(data=chunk.data, offset=chunk.offset)
                        stop_at = chunk.end if stop_at is None else stop_at
                        if not follow and (offset >= stop_at or not chunk.data):
                            return
                    deadline = time.monotonic() + RECONNECT_PATIENCE
                    await asyncio.sleep(0)
                elif peer := self._runners.holder_elsewhere(record):
                    if not relay:
                        raise unreachable(node_id)
                    async for piece in relay(peer, offset):
                        yield piece
                    return
                elif time.monotonic() < deadline:
                    await changes.next(timeout=0.1)
                else:
                    raise unreachable(node_id)

    async def _archived(self, record: NodeRecord, offset: int) -> StreamLogsResponse | None:
        if offset >= record.log_end:
            return None
        log = ArchivedLog.FromString(await self._store.read(ARCHIVE_PREFIX + record.node.id) or b"")
        start = log.end - len(log.data)
        data = log.data[max(0, offset - start) :]
        return StreamLogsResponse(data=data, offset=max(start, offset)) if data else None


def unreachable(node_id: str) -> ServiceError:
    return ServiceError(
        Reason.RUNNER_UNREACHABLE,
        f"The runner of the node {node_id} keeps its log, and is not in touch. "
        "Try again; `watchbill describe` shows how the node is.",
        node_id,
    )
