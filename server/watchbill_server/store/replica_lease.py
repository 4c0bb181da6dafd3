"""A replica's place in the store: its lease, its record, and whether it is in touch."""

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
"""Members must notice that their replica is gone, and move, within this many seconds."""
_RENEW_EVERY = 1.0
_CROWD = 100
_CONFIRMED_FOR = 3.5


class ReplicaLease:
    """The presence itself is the topic for a change of its health or lease."""

    def __init__(self, store: Store, record: ReplicaRecord) -> None:
        self.id = record.replica.id
        self.lease = 0
        self.recovered_at = -math.inf
        """When the last spell of being out of touch ended, by the monotonic clock."""
        self._store = store
        self._record = record
        self._confirmed_at = -math.inf
        self._arrivals: Counter[int] = Counter()
        record.process_space = process_space()
        if process := processes.find(os.getpid()):
            record.process_start = process.started

    @property
    def healthy(self) -> bool:
        """Read from the clock, so that a process that was frozen knows it on waking."""
        return time.monotonic() - self._confirmed_at < _CONFIRMED_FOR

    def require_healthy(self) -> None:
        if not self.healthy:
            raise out_of_touch(self._store)

    def has_peers(self) -> bool:
        return any(row_id != self.id for row_id in self._store.state.replicas.rows)

    def note_arrival(self, lease: int) -> None:
        """A member is moving here from that lease."""
        self._arrivals[lease] += 1

    async def enter(self) -> None:
        self._confirmed_at = time.monotonic()
        self.lease = await self._store.etcd.grant_lease(LEASE_TTL)
        await self._store.transact(self._roll_call)

    async def keep(self) -> None:
        async with running(
            self._announce_lapses(),
            forever("peer leases", self._prolong, _RENEW_EVERY),
            forever("replica record", self._publish_problems, _RENEW_EVERY),
        ):
            await forever("lease", self._renew)

    def set_ability(self, cluster: str, ability: Ability) -> None:
        """Other replicas see it within a second."""
        self._record.abilities[cluster].CopyFrom(ability)

    async def announce_stop(self) -> None:
        self._record.stopping = True
        await self._write_record()

    async def leave(self) -> None:
        """Hands over its duties. The lease runs out by itself, so members have time to move."""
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
        await self._store.transact(self._roll_call)
        lapsed, self._confirmed_at = not self.healthy, asked_at
        if lapsed and self.healthy:
            self.recovered_at = time.monotonic()
            log.info("In touch with etcd again.")
            self._store.state.notifier.publish(self)
        await asyncio.sleep(_RENEW_EVERY)

    async def _publish_problems(self) -> None:
        """Lets other replicas' `status` show them, if etcd takes the write."""
        self._record.problems[:] = problems.current()
        if self.healthy and self._store.state.replicas.get(self.id) not in (None, self._record):
            await self._write_record()

    async def _write_record(self) -> None:
        replicas = self._store.state.replicas
        with contextlib.suppress(StoreError):
            await self._store.commit(Txn().put(replicas, self.id, self._record, self.lease))

    async def _prolong(self) -> None:
        """Renews a lease for as long as a crowd is moving off it, however large the crowd.

        A few members do not, since they are quick, and a lost replica's duties wait for its lease.
        """
        for lease in [lease for lease, count in self._arrivals.items() if count >= _CROWD]:
            del self._arrivals[lease]
            await self._store.etcd.renew_lease(lease)

    async def _announce_lapses(self) -> None:
        notifier = self._store.state.notifier
        while True:
            await asyncio.sleep(self._confirmed_at + _CONFIRMED_FOR - time.monotonic())
            if not self.healthy:
                log.warning("Out of touch with etcd. Nodes keep running; lists are stale.")
                notifier.publish(self)
                await notifier.until(lambda: self.healthy, self)

    def _roll_call(self) -> Txn:
        """Lists this replica, and strikes off those whose process is seen to be gone.

        That saves waiting for their leases. A wrong guess would be safe, since duties are fenced.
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
        for duty in state.leaders.rows.values():
            if duty.value.replica == replica:
                change.delete(state.leaders, duty.id)
        return change


def out_of_touch(store: Store) -> StoreError:
    cure = store.etcd.why_silent() or (
        "Try another replica, or check that etcd is running and has a quorum."
    )
    return StoreError(Reason.STORE_UNAVAILABLE, f"This replica is out of touch with etcd. {cure}")


def process_space() -> str:
    """Equal for processes that can see and signal the same processes."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.readlink('/proc/self/ns/pid')}/{os.getuid()}"
