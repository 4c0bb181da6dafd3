"""Fills the cache from etcd by a list and then a watch, like client-go's Reflector."""

import contextlib
import logging
from typing import Any

from aetcd import rpc

from watchbill_server.store.consistency import ConsistencyCheck, Summary
from watchbill_server.store.etcd.client import Etcd
from watchbill_server.store.state import FIRST_CACHED_KEY, State

log = logging.getLogger(__name__)

_LIST_PAGE = 2000
_LIST_TIMEOUT = 30.0
PROGRESS = "progress"
"""The topic for an advance of the cache's revision."""


class Reflector:
    def __init__(self, etcd: Etcd, state: State, prefix: str) -> None:
        self.etcd, self.state = etcd, state
        self.watching = False
        self._prefix = prefix.encode()
        self._cached_range = {
            "key": self.key(FIRST_CACHED_KEY),
            "range_end": self._prefix[:-1] + bytes([self._prefix[-1] + 1]),
        }
        self.consistency = ConsistencyCheck(self.state)

    async def list_all(self) -> None:
        """Reads every cached key at one revision, and applies what differs from the cache."""
        found: list[Any] = []
        request: dict[str, Any] = {**self._cached_range, "limit": _LIST_PAGE}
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
            if rewound or self.consistency.revision(self._name(pair.key)) != pair.mod_revision:
                self._apply(pair, deleted=False)
        self.state.revision = request["revision"]
        self.state.member_changes.note_list(self.state.revision)
        self.consistency.restart(self.state.revision, present.items())

    def _apply(self, pair: Any, *, deleted: bool) -> None:
        key = self._name(pair.key)
        table, row_id = self.state.locate(key)
        if deleted:
            self.consistency.note_delete(key)
            if table:
                table.remove(row_id)
        else:
            self.consistency.note_put(key, pair.mod_revision)
            if table:
                table.store(row_id, pair.value, pair.create_revision, pair.mod_revision, pair.lease)

    async def watch(self) -> None:
        """Applies etcd's events to the cache, until the watch fails."""
        watch = self.etcd.watch(**self._cached_range, start_revision=self.state.revision + 1)
        async with contextlib.aclosing(watch) as replies:
            async for reply in replies:
                self.watching = True
                # No await comes between a reply's events, so readers see whole transactions.
                for event in reply.events:
                    self._apply(event.kv, deleted=event.type == rpc.Event.DELETE)
                    self.state.revision = event.kv.mod_revision
                    self.state.member_changes.note_event(self.state.revision)
                self.state.notifier.publish(PROGRESS)

    async def equals_etcd(self) -> bool:
        """Returns whether etcd has the cache's key count and recent writes, at its revision."""
        revision, ours = self.state.revision, self.consistency.summary()
        # The reply's count is of the whole range, before its filter.
        reply = await self.etcd.range(
            _LIST_TIMEOUT,
            **self._cached_range,
            revision=revision,
            min_mod_revision=self.consistency.checked + 1,
            keys_only=True,
        )
        written = {self._name(pair.key): pair.mod_revision for pair in reply.kvs}
        if ours != Summary(reply.count, written):
            return False
        self.consistency.confirm(revision)
        return True

    # Outsiders' keys may hold any bytes, and Latin-1 maps each to one character and back.
    def key(self, name: str) -> bytes:
        return self._prefix + name.encode("latin-1")

    def _name(self, key: bytes) -> str:
        return key[len(self._prefix) :].decode("latin-1")
