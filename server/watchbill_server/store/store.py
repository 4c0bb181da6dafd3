"""Commits transactions to etcd, and keeps the cache (State) in step with them."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from aetcd import rpc

from watchbill_server.errors import Reason, StoreError
from watchbill_server.records.records_pb2 import EventBatch
from watchbill_server.store import audit
from watchbill_server.store.etcd.client import AccessDeniedError, Etcd
from watchbill_server.store.group_commit import GroupCommit
from watchbill_server.store.indexes.event_log import new_batch_id
from watchbill_server.store.reflector import PROGRESS, Reflector
from watchbill_server.store.state import BARRIER_KEY, FIRST_CACHED_KEY, State
from watchbill_server.store.tables import Put, Txn, batches
from watchbill_server.util.tasks import first_of, forever, ignore_outcome

log = logging.getLogger(__name__)
T = TypeVar("T")

_RETRY_TIMEOUT = 4.0
"""Seconds of retrying, which is enough for etcd to elect a new leader."""
_CHECK_EVERY = 5.0
_CHECK_SHARE = 0.01
"""The most of etcd's time that a replica's checks take, however large the store."""
_CHECK_NOW = "check now"


class Store:
    def __init__(self, etcd: Etcd, prefix: str) -> None:
        self.etcd = etcd
        self.state = State()
        self._reflector = Reflector(etcd, self.state, prefix)
        self._just_loaded = False
        self._next_sync: asyncio.Task[None] | None = None
        self._syncing = asyncio.Lock()
        self._shared = GroupCommit(self.commit)

    @property
    def watching(self) -> bool:
        return self._reflector.watching

    async def load(self) -> None:
        """Fills the cache for the first time. A slow list does not time out; a failing one does."""
        await _with_retries(self._reflector.list_all)
        self._just_loaded = True

    async def run_watch(self) -> None:
        """Keeps the cache current. Lists again after any break, such as compaction or a restore."""
        await forever(
            "etcd watch", lambda: first_of(self._list_and_watch(), self.etcd.until_moved())
        )

    async def sync(self) -> None:
        """Waits until the cache shows every write that was acknowledged before this call."""
        if self._next_sync is None:
            self._next_sync = asyncio.create_task(self._sync(time.monotonic() + _RETRY_TIMEOUT))
            self._next_sync.add_done_callback(ignore_outcome)
        await asyncio.shield(self._next_sync)

    async def commit(self, change: Txn) -> bool:
        """Commits once. Returns False on a conflict; either way the cache then shows the result."""
        audit.sign(change)
        try:
            reply = await self.etcd.transact(self._transaction(change))
        except StoreError as error:
            # etcd can apply the write that takes it past its quota, and still answer "no space".
            if error.reason is Reason.STORE_FULL:
                await self.sync()
            raise
        if reply.succeeded:
            audit.log_change()
        is_watched = any(put and key >= FIRST_CACHED_KEY for key, put in change.writes.items())
        await self._catch_up(reply.header.revision, is_own_write=reply.succeeded and is_watched)
        expected = change.expected.items()
        if not reply.succeeded and all(
            self._reflector.consistency.revision(key) == at for key, at in expected
        ):
            # Deciding again would give the same change, unless a key came and went meanwhile.
            self.state.notifier.publish(_CHECK_NOW)
            raise _behind()
        return bool(reply.succeeded)

    async def commit_all(self, changes: list[Txn]) -> bool:
        """Commits in order, in few transactions. Stops at the first conflict, and returns False."""
        for batch in batches(changes):
            if not await self.commit(batch):
                return False
        return True

    async def transact(self, decide: Callable[[], Txn | None], *, shared: bool = False) -> None:
        """Commits the Txn that `decide` builds, calling it again after a conflict or a fault.

        A write of unknown outcome may have happened, so `decide` must recognise its own work.
        `shared` allows a group commit, for the first try only, so that no caller is held up twice
        by another's conflict.
        """

        async def attempt() -> None:
            nonlocal shared
            while (change := decide()) and change.writes:
                commit, shared = self._shared.commit if shared else self.commit, False
                if await commit(change):
                    return

        await _with_retries(attempt)

    async def transact_all(self, decide: Callable[[], Iterable[Txn]]) -> None:
        """Like `transact`, for more than fits one transaction. Ends once nothing is left to do."""

        async def attempt() -> None:
            while remaining := list(batches(decide())):
                await self.commit_all(remaining)

        await _with_retries(attempt)

    async def read(self, key: str) -> bytes | None:
        """Reads a key that no table holds."""
        reply = await _with_retries(lambda: self.etcd.range(key=self._reflector.key(key)))
        return bytes(reply.kvs[0].value) if reply.kvs else None

    async def _list_and_watch(self) -> None:
        try:
            if not self._just_loaded:
                await self._reflector.list_all()
            self._just_loaded = False
            await first_of(self._reflector.watch(), self._until_inconsistent())
        finally:
            self._reflector.watching = False

    async def _until_inconsistent(self) -> None:
        """Compares the cache with etcd now and then, and returns once they differ.

        Some releases of etcd leave events out of a watch, with no sign of it.
        """
        pause = _CHECK_EVERY
        with self.state.notifier.subscribe(_CHECK_NOW) as requests:
            while True:
                await requests.next(timeout=pause)
                with contextlib.suppress(StoreError):
                    if await self._latest_revision() == self._reflector.consistency.checked:
                        continue
                    await self.sync()
                    began = time.monotonic()
                    if not await self._reflector.equals_etcd():
                        log.warning("etcd's watch has left out a change. Listing all keys again.")
                        return
                    pause = max(_CHECK_EVERY, (time.monotonic() - began) / _CHECK_SHARE)

    async def _latest_revision(self) -> int:
        reply = await self.etcd.range(key=self._reflector.key(BARRIER_KEY), count_only=True)
        return int(reply.header.revision)

    async def _sync(self, deadline: float) -> None:
        async def attempt() -> None:
            await self._catch_up(await self._latest_revision())

        async with self._syncing:
            # Callers from here on need a read that starts after they came.
            self._next_sync = None
            await _with_retries(attempt, deadline)

    async def _catch_up(self, revision: int, *, is_own_write: bool = False) -> None:
        """Waits until the cache reaches `revision`.

        If our own write made that revision, the watch will deliver it. Otherwise this writes the
        barrier key to force an event.
        """

        def arrived() -> bool:
            return self.watching and self.state.revision >= revision

        if not is_own_write:
            if await self.state.notifier.until(arrived, PROGRESS, timeout=0.03):
                return
            if self.watching:
                await self._write_barrier()
        if not await self.state.notifier.until(arrived, PROGRESS, timeout=_RETRY_TIMEOUT):
            if self.watching:
                self.etcd.move_on()
            raise _behind()

    async def _write_barrier(self) -> None:
        """Writes the barrier key, so that the watch has a later revision to deliver.

        On a shared etcd, the latest revision may belong to a key that we do not watch. Progress
        notices from etcd before 3.5.13 can overtake events, so they would prove nothing.
        """
        try:
            await self.etcd.transact(self._transaction(Txn(writes={BARRIER_KEY: Put(b"")})))
        except StoreError as error:
            if error.reason is not Reason.STORE_FULL:
                raise
            # A full etcd still serves reads, and a new list is as recent as any watch.
            if self.watching:
                self.etcd.move_on()

    def _transaction(self, change: Txn) -> Any:
        request = rpc.TxnRequest()
        for key, revision in change.expected.items():
            request.compare.add(
                key=self._reflector.key(key), target=rpc.Compare.MOD, mod_revision=revision
            )
        writes = change.writes
        if change.events:
            batch = EventBatch(time=time.time(), events=change.events)
            key = self.state.events.prefix + new_batch_id(batch.time)
            writes = {**writes, key: Put(batch.SerializeToString())}
        for key, put in writes.items():
            if put:
                request.success.add(
                    request_put={
                        "key": self._reflector.key(key),
                        "value": put.data,
                        "lease": put.lease,
                    }
                )
            else:
                request.success.add(request_delete_range={"key": self._reflector.key(key)})
        return request


def _behind() -> StoreError:
    return StoreError(
        Reason.STORE_UNAVAILABLE, "This replica is behind etcd. Try again, on any replica."
    )


async def _with_retries(attempt: Callable[[], Awaitable[T]], deadline: float = 0) -> T:
    deadline = deadline or time.monotonic() + _RETRY_TIMEOUT
    refusals = 0
    while True:
        try:
            return await attempt()
        except StoreError as error:
            # After one refusal for lack of space, the next attempt may find its work done.
            refusals += error.reason is Reason.STORE_FULL
            if refusals > 1 or isinstance(error, AccessDeniedError) or time.monotonic() > deadline:
                raise
        await asyncio.sleep(0.05)
