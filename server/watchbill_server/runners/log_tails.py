"""Finds where the last lines of a node's log start, by reading it backwards."""

import contextlib

from watchbill.v1.cluster_pb2 import StreamLogsRequest
from watchbill_server.runners.logs import Logs, Relay

_WINDOW = 2**18


async def start(logs: Logs, node_id: str, request: StreamLogsRequest, relay: Relay | None) -> int:
    """Returns the first offset that the request's `offset`, `tail` and `tail_bytes` all allow."""
    end = await logs.end(node_id, relay)
    floor = max(request.offset, end - request.tail_bytes if request.tail_bytes else 0)
    if not request.HasField("tail"):
        return floor
    if not (lines := request.tail):
        return max(end, floor)
    high = end - 1  # A line break in the last byte starts no line.
    while high > floor:
        low = max(high - _WINDOW, floor)
        pieces = await _between(logs, node_id, low, high, relay)
        for offset, data in reversed(pieces):
            if (count := data.count(b"\n")) >= lines:
                return offset + len(data.rsplit(b"\n", lines)[0]) + 1
            lines -= count
        # A gap may be terabytes long.
        high = low if pieces else min(low, await logs.end_of_files(node_id, before=low))
    return floor


async def _between(
    logs: Logs, node_id: str, low: int, high: int, relay: Relay | None
) -> list[tuple[int, bytes]]:
    found = []
    async with contextlib.aclosing(logs.read(node_id, low, False, relay)) as pieces:
        async for piece in pieces:
            if piece.offset < high:
                found.append((piece.offset, piece.data[: high - piece.offset]))
            if piece.offset + len(piece.data) >= high:
                break
    return found
