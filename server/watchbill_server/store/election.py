"""Elects one replica for each leader role, and fences the leader's writes."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from typing import Any

from watchbill_server.records.records_pb2 import Holder
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn, batches
from watchbill_server.util.tasks import first_of, forever

log = logging.getLogger(__name__)


class Leadership:
    """One replica's unbroken term in a leader role."""

    def __init__(self, store: Store, replica_lease: ReplicaLease, role: str) -> None:
        self._store = store
        self._replica_lease = replica_lease
        self._key = store.state.leaders.rows[role]
        self._writing = asyncio.Lock()

    @property
    def held(self) -> bool:
        row = self._store.state.leaders.rows.get(self._key.id)
        return row is not None and (row.created, row.value) == (self._key.created, self._key.value)

    @property
    def active(self) -> bool:
        return self.held and self._replica_lease.healthy

    def healthy_since(self) -> float:
        """Returns the monotonic time since which etcd has been reachable and had space.

        No timeout counts the time before it, when runners, owners and supervisors that came back
        could not be recorded.
        """
        return max(self._replica_lease.recovered_at, self._store.etcd.full_at)

    async def commit(self, changes: Iterable[Txn]) -> bool:
        """Commits in order, and stops at the first conflict.

        Each transaction rewrites the role's key. So a deposed replica writes nothing, and a write
        of unknown outcome cannot land after a later one that was decided without it.
        """
        leaders, key = self._store.state.leaders, self._key
        for batch in list(batches(changes)):
            async with self._writing:
                fenced = batch.put(leaders, key.id, key.value, key.lease)
                if not (self.held and await self._store.commit(fenced)):
                    return False
        return True


async def run_as_leader(
    store: Store,
    replica_lease: ReplicaLease,
    role: str,
    work: Callable[[Leadership], Coroutine[Any, Any, None]],
    eligible: Callable[[], bool] = lambda: True,
    should_resign: Callable[[], bool] = lambda: False,
) -> None:
    """Runs `work` whenever this replica holds the role, and cancels it when it no longer does.

    It gives the role up, after the work has stopped, within a second of `should_resign`.
    """
    leaders, notifier = store.state.leaders, store.state.notifier
    topic = leaders.topic(role)

    async def until_deposed(term: Leadership) -> None:
        while not await notifier.until(lambda: not term.held or should_resign(), topic, timeout=1):
            pass

    async def campaign() -> None:
        holder = leaders.get(role)
        is_ours = holder is not None and holder.replica == replica_lease.id
        if is_ours and should_resign():
            log.info("Handing over the leader role %s", role)
            await store.commit(Txn().delete(leaders, role))
        elif is_ours:
            log.debug("Took up the leader role %s", role)
            term = Leadership(store, replica_lease, role)
            await first_of(work(term), until_deposed(term))
        elif holder is None and replica_lease.healthy and eligible():
            claim = Txn().put(leaders, role, Holder(replica=replica_lease.id), replica_lease.lease)
            await store.commit(claim)
        else:
            with notifier.subscribe(topic) as changes:
                await changes.next(timeout=1)

    await forever(f"election of {role}", campaign)
