"""Handles the dashboard's routes for a node's log, each of which reads a bounded part of it."""

import asyncio
import contextlib
from typing import NamedTuple

from starlette.responses import JSONResponse, Response

from watchbill.v1.cluster_pb2 import StreamLogsRequest
from watchbill_server.web import terminal_text
from watchbill_server.web.auth import HttpCall

_SHOWN_BYTES = 64 * 2**10
_SEARCHED_BYTES = 256 * 2**10
_DOWNLOADED_BYTES = 4 * 2**20


class _Part(NamedTuple):
    start: int
    data: bytes
    has_more: bool

    @property
    def end(self) -> int:
        return self.start + len(self.data)


async def log(call: HttpCall) -> Response:
    """Returns output as it was written, from an offset, with its range in headers."""
    part = await _read(call, call.number("offset"), _DOWNLOADED_BYTES)
    headers = {"Log-Start": str(part.start), "Log-End": str(part.end)}
    return Response(part.data, headers=headers, media_type="application/octet-stream")


async def lines(call: HttpCall) -> Response:
    """Returns lines from `offset`, or else the last ones, or null if none follow `seen`."""
    find = call.text("find").casefold()
    if call.text("offset"):
        part = await _read(call, call.number("offset"), _SEARCHED_BYTES if find else _SHOWN_BYTES)
    elif call.text("seen") and not (await _read(call, call.number("seen"), 1)).data:
        return JSONResponse(None)
    else:
        part = await _read(call, 0, 2 * _SHOWN_BYTES, tail_bytes=_SHOWN_BYTES)
        if part.start and (whole := part.data.partition(b"\n")[2]):
            part = _Part(part.end - len(whole), whole, part.has_more)

    def matching() -> list[tuple[int, list[terminal_text.Span]]]:
        every = terminal_text.lines(part.data, part.start)
        return [one for one in every if find in terminal_text.text_of(one[1]).casefold()]

    found = await asyncio.to_thread(matching)
    return JSONResponse(
        {"lines": found, "start": part.start, "end": part.end, "has_more": part.has_more}
    )


async def _read(call: HttpCall, offset: int, most: int, tail_bytes: int = 0) -> _Part:
    """Reads up to a gap, or up to the last line break within `most` bytes."""
    request = StreamLogsRequest(node=call.text("id"), offset=offset, tail_bytes=tail_bytes)
    data = b""
    async with contextlib.aclosing(call.invoke(request)) as pieces:
        async for piece in pieces:
            if piece.offset != offset + len(data):
                if data and not tail_bytes:
                    return _Part(offset, data, True)
                offset, data = piece.offset, b""
            data += piece.data
            if len(data) > most:
                return _Part(offset, data[: data.rfind(b"\n", 0, most) + 1 or most], True)
    return _Part(offset, data, False)
