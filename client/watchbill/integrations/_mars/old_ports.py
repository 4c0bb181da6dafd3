"""Lets a restarted worker answer on the ports that its subprocesses had before.

Mars gives subprocesses random ports, and every peer and client remembers those for good. Without
this, a reconstructed worker could run tasks, but nobody who had known it could reach its data.
"""

import asyncio
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from watchbill._shared.addresses import Address, parse_address
from watchbill._transport.connection import log
from watchbill.integrations._mars import Framework

# In the supervisor's record of the worker, which lasts as long as anyone can remember the ports.
_KEY = "watchbill_subprocesses"
_RESTARTS_KEPT = 16
_BLOCK_BYTES = 2**20


class OldPorts(ExitStack):
    """Forwards connections from a worker's earlier subprocess ports to the current ones."""

    def __init__(self, framework: Framework, address: str) -> None:
        super().__init__()
        self._framework, self._address = framework, address
        self._collector: Any = None
        self._history: list[list[str]] = []

    async def open(self, supervisor: str) -> None:
        oscar, statuses = self._framework.oscar, set(self._framework.cluster.core.NodeStatus)
        self._collector = await oscar.actor_ref("NodeInfoCollectorActor", address=supervisor)
        known = await self._collector.get_nodes_info([self._address], env=True, statuses=statuses)
        earlier = known[self._address]["env"].get(_KEY, []) if known else []
        _, *current = (await oscar.get_pool_config(self._address)).get_external_addresses()
        for subprocesses in earlier:
            for old, new in zip(subprocesses, current, strict=False):
                if old != new:
                    await self._forward(parse_address(old), parse_address(new))
        self._history = [*earlier, current][-_RESTARTS_KEPT:]

    async def record(self) -> None:
        """Stores the ports for the next process. Mars's record of this worker must exist."""
        role = self._framework.cluster.NodeRole.WORKER
        await self._collector.update_node_info(self._address, role, env={_KEY: self._history})

    async def _forward(self, old: Address, new: Address) -> None:
        try:
            server = await asyncio.start_server(partial(_relay, new), *old)
        except OSError as error:
            log.warning(
                "This worker cannot answer on %s, which it had before it restarted (%s). "
                "If computations fail, release it and request another",
                old,
                error.strerror,
            )
        else:
            self.callback(server.close)


async def _relay(
    target: Address, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    with closing(writer), suppress(OSError):
        target_reader, target_writer = await asyncio.open_connection(*target)
        await asyncio.gather(_copy(reader, target_writer), _copy(target_reader, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    # uvloop raises RuntimeError on writing to a connection that has closed.
    with closing(writer), suppress(OSError, RuntimeError):
        while block := await reader.read(_BLOCK_BYTES):
            writer.write(block)
            await writer.drain()
