"""Speaks to an IpcSocket from the event loop, so that a frozen peer holds up no other."""

import asyncio
import marshal
from typing import Any


def write(writer: asyncio.StreamWriter, *message: Any) -> None:
    data = marshal.dumps(message)
    if not writer.is_closing():
        writer.write(len(data).to_bytes(4, "big") + data)


async def read(reader: asyncio.StreamReader) -> Any:
    """Returns the next message, or None once the peer has hung up."""
    try:
        size = int.from_bytes(await reader.readexactly(4), "big")
        return marshal.loads(await reader.readexactly(size))
    except (EOFError, ConnectionError):
        return None
