"""Joins cancels that come together into a few commands."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from watchbill_server.drivers import DriverError, Handle, NoAnswerError

MOST_AT_ONCE = 500
_GATHER_TIME = 0.2


class CancelBatcher:
    def __init__(
        self,
        still_ours: Callable[[Sequence[Handle]], Awaitable[list[Handle]]],
        cancel_all: Callable[[Sequence[Handle]], Awaitable[None]],
    ) -> None:
        """`still_ours` asks the scheduler which of these jobs are alive and carry their tags."""
        self._still_ours, self._cancel_all = still_ours, cancel_all
        self._waiting: list[Handle] = []
        self._errors: dict[Handle, DriverError] = {}
        self._turn = asyncio.Lock()

    async def cancel(self, handle: Handle) -> None:
        """Whoever gets the turn cancels the jobs of all that wait for it."""
        self._waiting.append(handle)
        async with self._turn:
            if handle in self._waiting:
                await asyncio.sleep(_GATHER_TIME)
                batch, self._waiting = list(dict.fromkeys(self._waiting)), []
                self._errors = await self._try(batch)
            if error := self._errors.get(handle):
                raise DriverError(str(error))

    async def _try(self, handles: Sequence[Handle]) -> dict[Handle, DriverError]:
        """Returns the failures. A batch that fails is halved, so that no job shields another."""
        try:
            ours = await self._still_ours(handles)
        except DriverError as error:
            return dict.fromkeys(handles, error)
        try:
            if ours:
                await self._cancel_all(ours)
        except DriverError as error:
            if len(ours) == 1 or isinstance(error, NoAnswerError):
                return dict.fromkeys(ours, error)
            half = len(ours) // 2
            return await self._try(ours[:half]) | await self._try(ours[half:])
        return {}
