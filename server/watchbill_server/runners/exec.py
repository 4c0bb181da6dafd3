"""Runs `watchbill exec`: a second command beside each rank of a set, through its runner."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Sequence

from watchbill._shared import features
from watchbill._shared.placeholders import prefixed_in
from watchbill.v1.node_pb2 import Node
from watchbill.v1.node_set_pb2 import RunCommandResponse
from watchbill_server.errors import ServiceError
from watchbill_server.model import node_state
from watchbill_server.model.nodes import find_node
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.runners.sessions import RECONNECT_TIMEOUT, RunnerSessions
from watchbill_server.runners.stream import RunnerStream
from watchbill_server.store.state import State
from watchbill_server.util.tasks import running

Output = AsyncGenerator[RunCommandResponse, None]
Relay = Callable[[str, list[int]], Output]
"""Runs the command on some ranks, through the replica at an address."""

DISCONNECTED = "Its runner went out of touch, which ends the command. It may have run in part."


class Execs:
    def __init__(self, state: State, runners: RunnerSessions) -> None:
        self._state = state
        self._runners = runners

    async def run(
        self, node_ids: Sequence[str], command: Sequence[str], relay: Relay | None
    ) -> Output:
        """Runs the command once on each node, and yields its output at the reader's pace."""
        pieces: asyncio.Queue[RunCommandResponse] = asyncio.Queue(maxsize=1)
        records = await self._once_reachable(node_ids, may_relay=relay is not None)
        refusals, elsewhere = [], defaultdict(list)
        async with running() as start:
            for record in records:
                node = record.node
                if blocker := self._blocker(record, may_relay=relay is not None):
                    refusals.append(_error_piece(node, blocker))
                elif stream := self._runners.streams.get(node.id):
                    start(_collect([node], _through(stream, node, command), pieces))
                else:
                    elsewhere[self._runners.holder_elsewhere(record)].append(node)
            for replica, nodes in elsewhere.items():
                assert relay
                start(_collect(nodes, relay(replica, [node.rank for node in nodes]), pieces))
            for refusal in refusals:
                yield refusal
            unfinished = len(records) - len(refusals)
            while unfinished:
                piece = await pieces.get()
                unfinished -= _is_last(piece)
                yield piece

    async def _once_reachable(
        self, node_ids: Sequence[str], *, may_relay: bool
    ) -> list[NodeRecord]:
        """Returns the nodes, after waiting a moment for runners that are not yet connected."""
        deadline = time.monotonic() + RECONNECT_TIMEOUT
        while True:
            records = [find_node(self._state, "", node_id) for node_id in node_ids]
            live = (record for record in records if _runs(record.node))
            awaited = any(self._blocker(record, may_relay=may_relay) for record in live)
            if not awaited or time.monotonic() > deadline:
                return records
            await asyncio.sleep(0.1)

    def _blocker(self, record: NodeRecord, *, may_relay: bool) -> str:
        node = record.node
        if node.simulated:
            return "Its node is simulated, so nothing can run there."
        if not _runs(node):
            return f"Its node is no longer running. {node.message}"
        if not node.pid:
            return "Its own command has not started, so nothing was run. Try again."
        if node.id in self._runners.streams or (
            may_relay and self._runners.holder_elsewhere(record)
        ):
            return ""
        return "Its runner is not in touch, so nothing was run. Try again."


async def _through(stream: RunnerStream, node: Node, command: Sequence[str]) -> Output:
    if missing := features.lacking(prefixed_in(command), stream.hello.features):
        yield _error_piece(node, f"Its runner is too old for {missing}, so nothing was run.")
        return
    async with contextlib.aclosing(stream.execute(command)) as answers:
        async for answer in answers:
            yield RunCommandResponse(
                rank=node.rank,
                host=node.host,
                data=answer.data,
                exit_code=answer.exit_code if answer.HasField("exit_code") else None,
            )


async def _collect(
    nodes: Sequence[Node], output: Output, pieces: "asyncio.Queue[RunCommandResponse]"
) -> None:
    """Queues the output, with one last piece for each node however the output ends."""
    unfinished, error = {node.rank: node for node in nodes}, DISCONNECTED
    try:
        async with contextlib.aclosing(output):
            async for piece in output:
                if _is_last(piece):
                    del unfinished[piece.rank]
                await pieces.put(piece)
    except ServiceError as refusal:
        error = str(refusal)
    for node in unfinished.values():
        await pieces.put(_error_piece(node, error))


def _runs(node: Node) -> bool:
    return node.state in (node_state.STARTING, node_state.READY) and not node.simulated


def _error_piece(node: Node, error: str) -> RunCommandResponse:
    return RunCommandResponse(rank=node.rank, host=node.host, error=error)


def _is_last(piece: RunCommandResponse) -> bool:
    return piece.HasField("exit_code") or bool(piece.error)
