"""Reads a node's output: its end from its runner or the store, and the rest from its files."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncGenerator, Callable, Mapping

from watchbill.runner.v1.runner_pb2 import LogChunk
from watchbill.v1.cluster_pb2 import StreamLogsRequest, StreamLogsResponse
from watchbill_server.drivers.log_folder import LogFolder
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import restarts
from watchbill_server.model.nodes import find_node
from watchbill_server.records.records_pb2 import ArchivedLog, NodeRecord
from watchbill_server.runners.log_readers import Reader
from watchbill_server.runners.sessions import RECONNECT_TIMEOUT, RunnerSessions
from watchbill_server.runners.stream import PAST_THE_LOG
from watchbill_server.store.notifier import Subscription
from watchbill_server.store.state import ARCHIVE_PREFIX, cluster_of, has_ended, request_key_of
from watchbill_server.store.store import Store

Relay = Callable[[str, StreamLogsRequest], AsyncGenerator[StreamLogsResponse, None]]
"""Reads through the replica at an address."""

_Piece = LogChunk | StreamLogsResponse
_LONG_POLL = 10.0


class Logs:
    def __init__(
        self, store: Store, runners: RunnerSessions, folders: Mapping[str, LogFolder]
    ) -> None:
        """`folders` has each cluster that shares one with its jobs."""
        self._folders = folders
        self._store = store
        self._state = store.state
        self._runners = runners

    async def read(
        self, node_id: str, offset: int, follow: bool, relay: Relay | None
    ) -> AsyncGenerator[StreamLogsResponse, None]:
        """Yields the log from an offset. With no `relay`, raises if the runner is elsewhere."""
        topics = (self._state.nodes.topic(node_id), (self._runners, node_id))
        with (
            self._state.notifier.subscribe(*topics) as changes,
            self._runners.log_readers.reading(node_id, offset) as reader,
        ):
            pieces = self._pieces(node_id, reader, changes, follow, relay)
            async with contextlib.aclosing(pieces):
                async for piece in pieces:
                    while reader.offset < piece.offset:
                        start, data = await self._from_files(node_id, reader.offset)
                        if not data or start >= piece.offset:
                            break
                        reader.offset = start + len(data)
                        yield StreamLogsResponse(data=data, offset=start)
                    # Pieces from different sources may overlap.
                    start = max(piece.offset, reader.offset)
                    if data := piece.data[start - piece.offset :]:
                        reader.offset = start + len(data)
                        yield StreamLogsResponse(data=data, offset=start)

    async def end(self, node_id: str, relay: Relay | None) -> int:
        """Returns the offset just past all output so far."""
        record, end = find_node(self._state, "", node_id), 0
        if stream := self._runners.streams.get(node_id):
            chunk = await stream.read_log(PAST_THE_LOG, 0)
            end = chunk.end if chunk else 0
        elif relay and record.runner_id and (peer := self._runners.holder_elsewhere(record)):
            last_byte = StreamLogsRequest(node=node_id, tail_bytes=1)
            async with contextlib.aclosing(relay(peer, last_byte)) as relayed:
                async for piece in relayed:
                    end = piece.offset + len(piece.data)
        return max(end, record.log_end) if end else await self._stored_end(record)

    async def end_of_files(self, node_id: str, before: float = math.inf) -> int:
        folder = self._folder(node_id)
        return await folder.end(node_id, before) if folder else 0

    async def _stored_end(self, record: NodeRecord) -> int:
        return max(await self.end_of_files(record.node.id), record.log_end)

    async def _from_files(self, node_id: str, offset: int) -> tuple[int, bytes]:
        folder = self._folder(node_id)
        return await folder.read(node_id, offset) if folder else (offset, b"")

    def _folder(self, node_id: str) -> LogFolder | None:
        record = self._state.nodes.get(node_id)
        return self._folders.get(cluster_of(record.node.queue)) if record else None

    async def _pieces(
        self, node_id: str, reader: Reader, changes: Subscription, follow: bool, relay: Relay | None
    ) -> AsyncGenerator[_Piece, None]:
        """Yields what the runner and the store have. Files fill the gap before each piece."""
        deadline, end = time.monotonic() + RECONNECT_TIMEOUT, math.inf
        while reader.offset < end:
            record = find_node(self._state, "", node_id)
            stream = self._runners.streams.get(node_id)
            if reader.saved:
                yield reader.saved.popleft()
            elif stream and (record.runner_id or reader.offset < record.log_end):
                is_caught_up = record.runner_id and reader.offset >= record.log_end
                wait = _LONG_POLL if follow and is_caught_up else 0
                chunk = await stream.read_log(reader.offset, wait)
                deadline = time.monotonic() + RECONNECT_TIMEOUT
                if chunk is None:
                    await asyncio.sleep(0)
                    continue
                if not chunk.end:
                    # The runner has started no command yet, so all is from earlier jobs.
                    chunk.offset = chunk.end = await self._stored_end(record)
                if reader.offset < min(chunk.offset, record.log_end):
                    # The store has the end of what the node's earlier job wrote.
                    archived = await self._archived(record, reader.offset)
                    if archived.offset < chunk.offset:
                        yield archived
                yield chunk
                reader.offset = max(reader.offset, chunk.offset)  # Nothing has what is before it.
                if not follow:
                    end = min(end, chunk.end)
            elif not record.runner_id:
                yield await self._archived(record, reader.offset)
                # A runner that was killed has written more than the store has.
                yield LogChunk(offset=await self.end_of_files(node_id))
                if not follow or (has_ended(record.node) and not await self._runs_again(record)):
                    return
                await changes.next()
                deadline = time.monotonic() + RECONNECT_TIMEOUT
            elif peer := self._runners.holder_elsewhere(record):
                if not relay:
                    raise unreachable(node_id)
                onward = StreamLogsRequest(node=node_id, follow=follow, offset=reader.offset)
                async with contextlib.aclosing(relay(peer, onward)) as relayed:
                    async for piece in relayed:
                        yield piece
                return
            elif time.monotonic() < deadline:
                yield LogChunk(offset=await self.end_of_files(node_id))
                await changes.next(timeout=0.1)
            else:
                raise unreachable(node_id)

    async def _runs_again(self, ended: NodeRecord) -> bool:
        """Waits until it is known whether a node that has ended is queued again with its set."""
        state, node = self._state, ended.node

        def is_queued_again() -> bool:
            return find_node(state, "", node.id).node.incarnation > node.incarnation

        await state.notifier.until(
            lambda: is_queued_again() or not restarts.may_follow_set(state, ended),
            state.nodes_by_request.topic(request_key_of(node)),
        )
        return is_queued_again()

    async def _archived(self, record: NodeRecord, offset: int) -> StreamLogsResponse:
        """Returns all that the store keeps, or nothing if that ends before the offset."""
        if offset >= record.log_end:
            return StreamLogsResponse()
        log = ArchivedLog.FromString(await self._store.read(ARCHIVE_PREFIX + record.node.id) or b"")
        return StreamLogsResponse(data=log.data, offset=log.end - len(log.data))


def unreachable(node_id: str) -> ServiceError:
    return ServiceError(
        Reason.RUNNER_UNREACHABLE,
        f"The runner of the node {node_id} has the end of its log, and is not in touch. "
        "Try again; `watchbill describe` shows how the node is.",
        node_id,
    )
