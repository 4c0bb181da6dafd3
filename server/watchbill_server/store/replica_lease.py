"""Renews a replica's etcd lease, publishes its record, and tracks whether it is connected."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections import Counter
from pathlib import Path

from watchbill.runner.process import processes
from watchbill_server.errors import Reason, StoreError
from watchbill_server.records.records_pb2 import Ability, ReplicaRecord
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn
from watchbill_server.telemetry import problems
from watchbill_server.util.tasks import forever, running

log = logging.getLogger(__name__)

LEASE_TTL = 10
"""Seconds that a replica's lease in etcd lasts. Its members must move to another within it."""
_RENEW_EVERY = 1.0
_MANY_ARRIVALS = 100
_CONFIRMED_FOR = 3.5


class ReplicaLease:
    """One replica's lease. The object is also the topic for a change of its health or lease."""

    def __init__(self, store: Store, record: ReplicaRecord) -> None:
        self.id = record.replica.id
        self.lease = 0
        self.recovered_at = -math.inf
        """When the replica last reconnected to etcd, by the monotonic clock."""
        self._store = store
        self._record = record
        self._confirmed_at = -math.inf
        self._arrivals: Counter[int] = Counter()
        record.process_space = process_space()
        if process := processes.find(os.getpid()):
            record.process_start = process.started

    @property
    def healthy(self) -> bool:
        """Whether the lease was renewed lately, by the clock, so that a freeze is noticed."""
        return time.monotonic() - self._confirmed_at < _CONFIRMED_FOR

    def require_healthy(self) -> None:
        if not self.healthy:
            raise disconnected_error(self._store)

    def has_peers(self) -> bool:
        return any(row_id != self.id for row_id in self._store.state.replicas.rows)

    def note_arrival(self, lease: int) -> None:
        """Counts a member that is moving to this replica from another's lease."""
        self._arrivals[lease] += 1

    async def enter(self) -> None:
        self._confirmed_at = time.monotonic()
        self.lease = await self._store.etcd.grant_lease(LEASE_TTL)
        await self._store.transact(self._register_and_prune)

    async def keep(self) -> None:
        async with running(
            self._publish_disconnects(),
            forever("peer leases", self._renew_peer_leases, _RENEW_EVERY),
            forever("replica record", self._publish_problems, _RENEW_EVERY),
        ):
            await forever("lease", self._renew)

    def set_ability(self, cluster: str, ability: Ability) -> None:
        """Sets whether this replica can lead a cluster. Others see it within a second."""
        self._record.abilities[cluster].CopyFrom(ability)

    async def announce_stop(self) -> None:
        self._record.stopping = True
        await self._write_record()

    async def leave(self) -> None:
        """Deletes our record and leader keys. The lease expires later, so members can move."""
        with contextlib.suppress(StoreError):
            await self._store.commit(self._removal(self.id))

    async def _renew(self) -> None:
        asked_at = time.monotonic()
        if not await self._store.etcd.renew_lease(self.lease):
            self._confirmed_at = -math.inf
            self.lease = await self._store.etcd.grant_lease(LEASE_TTL)
            log.warning("This replica's lease had ended. It has taken a new one.")
            self._store.state.notifier.publish(self)
        if not self.healthy or not self._store.watching:
            await self._store.sync()
        await self._store.transact(self._register_and_prune)
        lapsed, self._confirmed_at = not self.healthy, asked_at
        if lapsed and self.healthy:
            self.recovered_at = time.monotonic()
            log.info("In touch with etcd again.")
            self._store.state.notifier.publish(self)
        await asyncio.sleep(_RENEW_EVERY)

    async def _publish_problems(self) -> None:
        """Stores our failing loops in our record, for other replicas' `status` to show."""
        self._record.problems[:] = problems.current()
        if self.healthy and self._store.state.replicas.get(self.id) not in (None, self._record):
            await self._write_record()

    async def _write_record(self) -> None:
        replicas = self._store.state.replicas
        with contextlib.suppress(StoreError):
            await self._store.commit(Txn().put(replicas, self.id, self._record, self.lease))

    async def _renew_peer_leases(self) -> None:
        """Renews another replica's lease for as long as many members are moving off it.

        A few members do not renew it: they are quick, and that replica's leader roles wait for it.
        """
        for lease in [lease for lease, count in self._arrivals.items() if count >= _MANY_ARRIVALS]:
            del self._arrivals[lease]
            await self._store.etcd.renew_lease(lease)

    async def _publish_disconnects(self) -> None:
        notifier = self._store.state.notifier
        while True:
            await asyncio.sleep(self._confirmed_at + _CONFIRMED_FOR - time.monotonic())
            if not self.healthy:
                log.warning("Out of touch with etcd. Nodes keep running; lists are stale.")
                notifier.publish(self)
                await notifier.until(lambda: self.healthy, self)

    def _register_and_prune(self) -> Txn:
        """Stores our record, and deletes those of replicas whose process is seen to be gone.

        That saves waiting for their leases. A wrong guess is safe, since leaders' writes are
        fenced.
        """
        replicas = self._store.state.replicas
        change = Txn()
        for row in replicas.rows.values():
            if row.value.process_space == self._record.process_space:
                found = processes.find(row.value.replica.pid)
                if not found or found.is_dead or found.started != row.value.process_start:
                    change.include(self._removal(row.id))
        if self.id not in replicas.rows:
            change.put(replicas, self.id, self._record, self.lease)
        return change

    def _removal(self, replica: str) -> Txn:
        state = self._store.state
        change = Txn().delete(state.replicas, replica)
        for role in state.leaders.rows.values():
            if role.value.replica == replica:
                change.delete(state.leaders, role.id)
        return change


def disconnected_error(store: Store) -> StoreError:
    hint = store.etcd.why_silent() or (
        "Try another replica, or check that etcd is running and has a quorum."
    )
    return StoreError(Reason.STORE_UNAVAILABLE, f"This replica is out of touch with etcd. {hint}")


def process_space() -> str:
    """Returns an id that is equal for processes that can see and signal the same processes."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.readlink('/proc/self/ns/pid')}/{os.getuid()}"
