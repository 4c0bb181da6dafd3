"""Lets small changes share a transaction, which costs little more than one of them alone."""

import asyncio
from collections.abc import Awaitable, Callable

from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import ignore_outcome

# A transaction that is full of the largest changes stays within etcd's limits.
_MOST_CHANGES, _MOST_KEYS_EACH, _MOST_BYTES_EACH = 40, 3, 16 * 2**10
_BATCH_DELAY = 0.005
"""A transaction is sent once it is full, or nothing has joined it for so many seconds."""


class GroupCommit:
    """Commits a lone Txn at once, and batches those that arrive while another is in flight.

    Those in one transaction succeed or fail together, and transactions keep no order.
    """

    def __init__(self, commit: Callable[[Txn], Awaitable[bool]]) -> None:
        self._commit = commit
        self._in_flight = 0
        self._open_batch: tuple[list[Txn], asyncio.Task[bool]] | None = None

    async def commit(self, change: Txn) -> bool:
        self._in_flight += 1
        try:
            if self._in_flight == 1 or not _is_small(change):
                return await self._commit(change)
            if not self._open_batch or not _fits(change, self._open_batch[0]):
                changes: list[Txn] = []
                self._open_batch = changes, asyncio.create_task(self._commit_soon(changes))
                self._open_batch[1].add_done_callback(ignore_outcome)
            changes, outcome = self._open_batch
            changes.append(change)
            return await asyncio.shield(outcome)
        finally:
            self._in_flight -= 1

    async def _commit_soon(self, changes: list[Txn]) -> bool:
        gathered = 0
        while gathered < len(changes) < _MOST_CHANGES:
            gathered = len(changes)
            await asyncio.sleep(_BATCH_DELAY)
        if self._open_batch and self._open_batch[0] is changes:
            self._open_batch = None
        whole = Txn()
        for change in changes:
            whole.include(change)
        return await self._commit(whole)


def _is_small(change: Txn) -> bool:
    size = sum(len(put.data) for put in change.writes.values() if put)
    keys = max(len(change.expected), len(change.writes))
    return keys <= _MOST_KEYS_EACH and size <= _MOST_BYTES_EACH


def _fits(change: Txn, others: list[Txn]) -> bool:
    keys = change.expected.keys()
    return len(others) < _MOST_CHANGES and all(keys.isdisjoint(one.expected) for one in others)
