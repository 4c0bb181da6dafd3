"""Keeps a State current from one etcd watch, and commits changes to it."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

from aetcd import rpc

from watchbill_server.errors import Reason, StoreError
from watchbill_server.records.records_pb2 import EventBatch
from watchbill_server.store.consistency import ConsistencyCheck, Summary
from watchbill_server.store.etcd.client import AccessDeniedError, Etcd
from watchbill_server.store.group_commit import GroupCommit
from watchbill_server.store.indexes.event_log import new_batch_id
from watchbill_server.store.state import BARRIER_KEY, FIRST_CACHED_KEY, State
from watchbill_server.store.tables import Put, Txn, batches
from watchbill_server.util.tasks import first_of, forever, ignore_outcome

log = logging.getLogger(__name__)
T = TypeVar("T")

_PATIENCE = 4.0
"""Seconds of retrying, which is enough for etcd to elect a new leader."""
_LIST_PAGE = 2000
_LIST_TIMEOUT = 30.0
_CHECK_EVERY = 5.0
_CHECK_SHARE = 0.01
"""The most of etcd's time that a replica's checks take, however large the store."""
_PROGRESS = "progress"
_DOUBT = "doubt"


class Store:
    def __init__(self, etcd: Etcd, prefix: str) -> None:
        self.etcd = etcd
        self.state = State()
        self.watching = False
        self._prefix = prefix.encode()
        self._mirrored = {
            "key": self._key(FIRST_CACHED_KEY),
            "range_end": self._prefix[:-1] + bytes([self._prefix[-1] + 1]),
        }
        self._ledger = ConsistencyCheck(self.state)
        self._just_loaded = False
        self._next_sync: asyncio.Task[None] | None = None
        self._syncing = asyncio.Lock()
        self._shared = GroupCommit(self.commit)

    async def load(self) -> None:
        """The first list. Only failures are timed, since many records take long to read."""
        await _with_retries(self._list, time.monotonic() + _PATIENCE)
        self._just_loaded = True

    async def mirror(self) -> None:
        """Watches what was loaded. Any break lists again, which covers compaction and a restore."""
        await forever(
            "etcd watch", lambda: first_of(self._list_and_watch(), self.etcd.until_moved())
        )

    async def sync(self) -> None:
        """Returns once the state shows every write that was acknowledged before this call."""
        if self._next_sync is None:
            self._next_sync = asyncio.create_task(self._sync(time.monotonic() + _PATIENCE))
            self._next_sync.add_done_callback(ignore_outcome)
        await asyncio.shield(self._next_sync)

    async def commit(self, change: Txn) -> bool:
        """False if something that the change rests on has changed. The state then shows what."""
        try:
            reply = await self.etcd.transact(self._transaction(change))
        except StoreError as error:
            # etcd can apply the write that takes it past its quota, and still answer "no space".
            if error.reason is Reason.STORE_FULL:
                await self.sync()
            raise
        is_watched = any(put and key >= FIRST_CACHED_KEY for key, put in change.writes.items())
        await self._catch_up(reply.header.revision, on_its_way=reply.succeeded and is_watched)
        expected = change.expected.items()
        if not reply.succeeded and all(self._ledger.revision(key) == at for key, at in expected):
            # Deciding again would give the same change, unless a key came and went meanwhile.
            self.state.notifier.publish(_DOUBT)
            raise _behind()
        return bool(reply.succeeded)

    async def transact(self, decide: Callable[[], Txn | None], *, shared: bool = False) -> None:
        """Commits what `decide` makes of the state, deciding again after a conflict or a fault.

        A write of unknown outcome may have happened, so `decide` must recognise its own work.
        `shared` is for writes that come in crowds. Only the first try shares a transaction, so
        that nobody is held up twice by another's conflict.
        """

        async def attempt() -> None:
            nonlocal shared
            while (change := decide()) and change.writes:
                commit, shared = self._shared.commit if shared else self.commit, False
                if await commit(change):
                    return

        await _with_retries(attempt, time.monotonic() + _PATIENCE)

    async def transact_all(self, decide: Callable[[], Iterable[Txn]]) -> None:
        """Like `transact`, for more than fits one transaction. Ends once nothing is left to do."""

        async def attempt() -> None:
            while remaining := list(batches(decide())):
                for batch in remaining:
                    if not await self.commit(batch):
                        break

        await _with_retries(attempt, time.monotonic() + _PATIENCE)

    async def read(self, key: str) -> bytes | None:
        """Reads a key that no table holds."""
        reply = await _with_retries(
            lambda: self.etcd.range(key=self._key(key)), time.monotonic() + _PATIENCE
        )
        return bytes(reply.kvs[0].value) if reply.kvs else None

    async def _list_and_watch(self) -> None:
        try:
            if not self._just_loaded:
                await self._list()
            self._just_loaded = False
            await first_of(self._watch(), self._until_it_differs())
        finally:
            self.watching = False

    async def _watch(self) -> None:
        watch = self.etcd.watch(**self._mirrored, start_revision=self.state.revision + 1)
        async with contextlib.aclosing(watch) as replies:
            async for reply in replies:
                self.watching = True
                # No await comes between a reply's events, so readers see whole transactions.
                for event in reply.events:
                    self._apply(event.kv, deleted=event.type == rpc.Event.DELETE)
                    self.state.revision = event.kv.mod_revision
                self.state.notifier.publish(_PROGRESS)

    async def _until_it_differs(self) -> None:
        """Some releases of etcd leave events out of a watch, with no sign of it."""
        pause = _CHECK_EVERY
        with self.state.notifier.subscribe(_DOUBT) as doubts:
            while True:
                await doubts.next(timeout=pause)
                with contextlib.suppress(StoreError):
                    if await self._latest_revision() == self._ledger.checked:
                        continue
                    await self.sync()
                    began = time.monotonic()
                    if not await self._equals_etcd():
                        log.warning("etcd's watch has left out a change. Listing all keys again.")
                        return
                    pause = max(_CHECK_EVERY, (time.monotonic() - began) / _CHECK_SHARE)

    async def _equals_etcd(self) -> bool:
        revision, ours = self.state.revision, self._ledger.summary()
        # The reply's count is of the whole range, before its filter.
        reply = await self.etcd.range(
            _LIST_TIMEOUT,
            **self._mirrored,
            revision=revision,
            min_mod_revision=self._ledger.checked + 1,
            keys_only=True,
        )
        written = {self._name(pair.key): pair.mod_revision for pair in reply.kvs}
        if ours != Summary(reply.count, written):
            return False
        self._ledger.confirm(revision)
        return True

    async def _latest_revision(self) -> int:
        reply = await self.etcd.range(key=self._key(BARRIER_KEY), count_only=True)
        return int(reply.header.revision)

    async def _list(self) -> None:
        found: list[Any] = []
        request: dict[str, Any] = {**self._mirrored, "limit": _LIST_PAGE}
        while True:
            page = await self.etcd.range(_LIST_TIMEOUT, **request)
            request.setdefault("revision", page.header.revision)
            found += page.kvs
            if not page.more:
                break
            request["key"] = found[-1].key + b"\0"
        if rewound := request["revision"] < self.state.revision:
            log.warning(
                "etcd has gone back in time, as after a restore. "
                "Stop every replica, and start the first with --after-restore."
            )
        present = {self._name(pair.key): pair.mod_revision for pair in found}
        for table in self.state.tables.values():
            for row_id in [*table.rows, *table.malformed]:
                if table.prefix + row_id not in present:
                    table.remove(row_id)
        # Nothing else runs meanwhile, so applying every row again could outlast the lease.
        for pair in found:
            if rewound or not self._holds(pair):
                self._apply(pair, deleted=False)
        self.state.revision = request["revision"]
        self._ledger.restart(self.state.revision, present.items())

    def _holds(self, pair: Any) -> bool:
        table, row_id = self.state.locate(self._name(pair.key))
        return bool(table and table.revision(row_id) == pair.mod_revision)

    def _apply(self, pair: Any, *, deleted: bool) -> None:
        key = self._name(pair.key)
        table, row_id = self.state.locate(key)
        if deleted:
            self._ledger.note_delete(key)
            if table:
                table.remove(row_id)
        else:
            self._ledger.note_put(key, pair.mod_revision)
            if table:
                table.store(row_id, pair.value, pair.create_revision, pair.mod_revision, pair.lease)

    async def _sync(self, deadline: float) -> None:
        async def attempt() -> None:
            await self._catch_up(await self._latest_revision())

        async with self._syncing:
            # Callers from here on need a read that starts after they came.
            self._next_sync = None
            await _with_retries(attempt, deadline)

    async def _catch_up(self, revision: int, *, on_its_way: bool = False) -> None:
        """Prompting for a revision that is `on_its_way` would only add to a busy watch's load."""

        def arrived() -> bool:
            return self.watching and self.state.revision >= revision

        if not on_its_way:
            if await self.state.notifier.until(arrived, _PROGRESS, timeout=0.03):
                return
            if self.watching:
                await self._prompt_watch()
        if not await self.state.notifier.until(arrived, _PROGRESS, timeout=_PATIENCE):
            if self.watching:
                self.etcd.move_on()
            raise _behind()

    async def _prompt_watch(self) -> None:
        """On a shared etcd, the latest revision may belong to a key that we do not watch.

        A write of our own gives the watch something later to deliver. Progress notices from etcd
        before 3.5.13 can overtake events, so they would prove nothing.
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
            request.compare.add(key=self._key(key), target=rpc.Compare.MOD, mod_revision=revision)
        writes = change.writes
        if change.events:
            batch = EventBatch(time=time.time(), events=change.events)
            key = self.state.events.prefix + new_batch_id(batch.time)
            writes = {**writes, key: Put(batch.SerializeToString())}
        for key, put in writes.items():
            if put:
                request.success.add(
                    request_put={"key": self._key(key), "value": put.data, "lease": put.lease}
                )
            else:
                request.success.add(request_delete_range={"key": self._key(key)})
        return request

    # Outsiders' keys may hold any bytes, and Latin-1 maps each to one character and back.
    def _key(self, name: str) -> bytes:
        return self._prefix + name.encode("latin-1")

    def _name(self, key: bytes) -> str:
        return key[len(self._prefix) :].decode("latin-1")


def _behind() -> StoreError:
    return StoreError(
        Reason.STORE_UNAVAILABLE, "This replica is behind etcd. Try again, on any replica."
    )


async def _with_retries(attempt: Callable[[], Awaitable[T]], deadline: float) -> T:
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
