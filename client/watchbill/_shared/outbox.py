"""Merges the messages that wait for a stream, since each send costs more than its content."""

import asyncio
import collections
from typing import Generic, TypeVar

from google.protobuf.message import Message

MessageT = TypeVar("MessageT", bound=Message)

_BATCH_BYTES = 2**19


class Outbox(Generic[MessageT]):
    def __init__(self) -> None:
        self._waiting: collections.deque[MessageT] = collections.deque()
        self._is_due = asyncio.Event()

    def put(self, message: MessageT, *, is_due: bool = True) -> None:
        """Queues a message. One that is not due goes with the next that is."""
        self._waiting.append(message)
        if is_due:
            self._is_due.set()

    async def take(self) -> MessageT:
        await self._is_due.wait()
        batch = self._waiting.popleft()
        size = batch.ByteSize()
        while self._waiting and (size := size + self._waiting[0].ByteSize()) < _BATCH_BYTES:
            batch.MergeFrom(self._waiting.popleft())
        if not self._waiting:
            self._is_due.clear()
        return batch
