"""Records in etcd which replica serves each runner's or owner's open stream."""

import contextlib
import secrets
from collections.abc import Iterator

from watchbill_server.records.records_pb2 import Holder
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import forever


def runner_subject(tag: str, rank: int) -> str:
    return f"runner/{tag}/{rank}"


def tag_of_holder(row_id: str) -> str:
    kind, name, _ = row_id.split("/", 2)
    return name if kind == "runner" else ""


def owner_subject(app: str, owner: str) -> str:
    return f"owner/{app}/{owner}"


class StreamRegistry:
    def __init__(self, store: Store, replica_lease: ReplicaLease) -> None:
        self._store = store
        self._replica_lease = replica_lease
        self._open: set[str] = set()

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
            self._store.state.notifier.publish(self, row_id)

    async def tidy(self) -> None:
        """Removes our keys that have no open stream, even those whose write came late."""
        holders = self._store.state.holders
        suspects: set[str] = set()

        def removals() -> Iterator[Txn]:
            for row_id in suspects - self._open:
                holder = holders.get(row_id)
                if holder and holder.replica == self._replica_lease.id:
                    yield Txn().delete(holders, row_id)

        async def step() -> None:
            await self._store.transact_all(removals)
            suspects.clear()
            suspects.update(await changes.next())

        with self._store.state.notifier.subscribe(self, holders) as changes:
            await forever("stream owners", step)
