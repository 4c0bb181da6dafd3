"""Runs a further command beside each rank of a set, through the ranks' runners."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Callable, Sequence

from watchbill.v1.node_set_pb2 import RunCommandResponse
from watchbill_server.allocation import lifecycle
from watchbill_server.allocation.links import Link
from watchbill_server.allocation.nodes import find_node
from watchbill_server.allocation.runners import RECONNECT_PATIENCE, Runners
from watchbill_server.errors import ServiceError
from watchbill_server.records.records_pb2 import NodeRecord
from watchbill_server.store.state import State
from watchbill_server.tasks import Tasks

Output = AsyncGenerator[RunCommandResponse, None]
Relay = Callable[[str, int], Output]
"""Runs the command on one rank, through the replica at an address."""

OUT_OF_TOUCH = "Its runner went out of touch, which ends the command. It may have run in part."


class Commands:
    def __init__(self, state: State, runners: Runners) -> None:
        self._state = state
        self._runners = runners

    async def run(
        self, nodes: Sequence[NodeRecord], command: Sequence[str], relay: Relay | None
    ) -> Output:
        """Nothing is tried twice. A slow reader holds the commands back, and costs no memory."""
        pieces: asyncio.Queue[RunCommandResponse] = asyncio.Queue(maxsize=1)

        async def follow(record: NodeRecord) -> None:
            node, error = record.node, OUT_OF_TOUCH
            try:
                async with contextlib.aclosing(self._on_rank(node.id, command, relay)) as output:
                    async for piece in output:
                        piece.rank, piece.host = node.rank, node.host
                        await pieces.put(piece)
                        if _is_last(piece):
                            return
            except ServiceError as refusal:
                error = str(refusal)
            await pieces.put(RunCommandResponse(rank=node.rank, host=node.host, error=error))

        async with Tasks() as tasks:
            for record in nodes:
                tasks.start(follow(record))
            unfinished = len(nodes)
            while unfinished:
                piece = await pieces.get()
                unfinished -= _is_last(piece)
                yield piece

    async def _on_rank(self, node_id: str, command: Sequence[str], relay: Relay | None) -> Output:
        deadline = time.monotonic() + RECONNECT_PATIENCE
        while True:
            record = find_node(self._state, "", node_id)
            node, link = record.node, self._runners.links.get(node_id)
            if node.state not in (lifecycle.STARTING, lifecycle.READY):
                yield RunCommandResponse(error=f"Its node is no longer running. {node.message}")
                return
            if node.simulated:
                yield RunCommandResponse(error="Its node is simulated, so nothing can run there.")
                return
            if node.pid and link:
                output = _through(link, command)
                break
            if node.pid and relay and (peer := self._runners.holder_elsewhere(record)):
                output = relay(peer, node.rank)
                break
            if time.monotonic() > deadline:
                why = (
                    "Its runner is not in touch" if node.pid else "Its own command has not started"
                )
                yield RunCommandResponse(error=f"{why}, so nothing was run. Try again.")
                return
            await asyncio.sleep(0.05)
        async with contextlib.aclosing(output):
            async for piece in output:
                yield piece


async def _through(link: Link, command: Sequence[str]) -> Output:
    async with contextlib.aclosing(link.execute(command)) as answers:
        async for answer in answers:
            exit_code = answer.exit_code if answer.HasField("exit_code") else None
            yield RunCommandResponse(data=answer.data, exit_code=exit_code)


def _is_last(piece: RunCommandResponse) -> bool:
    return piece.HasField("exit_code") or bool(piece.error)
