"""Records in etcd which replica serves each runner's, agent's or owner's open stream."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterator

from watchbill_server.records.records_pb2 import Holder
from watchbill_server.store.control_loop import ControlLoop, Pass, Watch, own_key
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.state import State
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn

_BETWEEN_DELETES = 0.2
"""Seconds, so that streams which end one after another share a transaction."""


def runner_subject(tag: str, rank: int) -> str:
    return f"runner/{tag}/{rank}"


def tag_of_holder(row_id: str) -> str:
    kind, name, _ = row_id.split("/", 2)
    return name if kind == "runner" else ""


def host_subject(host: str) -> str:
    return f"host/{host}"


def host_of_holder(row_id: str) -> str:
    kind, _, host = row_id.rpartition("/")[0].partition("/")
    return host if kind == "host" else ""


def is_latest(state: State, subject: str, hold: Txn) -> bool:
    """Whether `hold` records the subject's newest stream. An older one can look open for long."""
    holders = state.holders_by_subject[subject].values()
    latest = max(holders, key=lambda row: row.created, default=None)
    return latest is not None and state.holders.prefix + latest.id in hold.writes


def owner_subject(app: str, owner: str) -> str:
    return f"owner/{app}/{owner}"


def app_of_owner(row_id: str) -> str:
    kind, name, _ = row_id.split("/", 2)
    return name if kind == "owner" else ""


class StreamRegistry:
    def __init__(self, store: Store, replica_lease: ReplicaLease) -> None:
        self._store = store
        self._replica_lease = replica_lease
        self._open: set[str] = set()
        self._loop = ControlLoop("stream owners", self._closed, self._delete, period=2)

    @contextlib.contextmanager
    def hold(self, subject: str) -> Iterator[Txn]:
        """Yields the Txn that records a stream. The key is removed after the block."""
        holders = self._store.state.holders
        row_id = f"{subject}/{secrets.token_hex(6)}"
        self._open.add(row_id)
        holder = Holder(replica=self._replica_lease.id)
        record = Txn().put(holders, row_id, holder, self._replica_lease.lease)
        # The key is new and ours alone, so writing it twice is harmless.
        record.expected.clear()
        try:
            yield record
        finally:
            self._open.discard(row_id)
            self._loop.add(row_id)

    async def run(self) -> None:
        """Removes our keys that have no open stream, even those whose write came late."""
        await self._loop.run(Watch(self._store.state.holders, own_key))

    async def _delete(self, changes: list[Txn]) -> bool:
        is_done = await self._store.commit_all(changes)
        if changes and is_done:
            await asyncio.sleep(_BETWEEN_DELETES)
        return is_done

    def _closed(self, current: Pass) -> list[Txn]:
        holders, ours = self._store.state.holders, Holder(replica=self._replica_lease.id)
        return [
            Txn().delete(holders, key)
            for key in current.keys - self._open
            if holders.get(key) == ours
        ]
