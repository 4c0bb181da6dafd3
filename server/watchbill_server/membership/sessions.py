"""Tracks the heartbeats of the members whose Register streams this replica serves.

Heartbeats stay in memory. Keys use the replica's own lease, so idle members cost no writes.
"""

import asyncio
import contextlib
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from watchbill.v1.member_pb2 import Member, MemberState
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.membership import registrations
from watchbill_server.records.records_pb2 import SessionRecord
from watchbill_server.store.control_loop import ControlLoop, Pass, Watch, own_key
from watchbill_server.store.member_keys import member_key
from watchbill_server.store.replica_lease import LEASE_TTL, ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn


@dataclass(frozen=True)
class SessionOptions:
    """The timeouts and ids that a member sent when it joined."""

    ttl: float
    reconnect_grace: float
    session_id: str = ""
    request_id: str = ""
    attempt: int = 0

    @property
    def heartbeat_interval(self) -> float:
        # However long its own TTL, a member must notice a frozen replica before the lease ends.
        return min(self.ttl, LEASE_TTL) / 3


@dataclass(eq=False)
class Session:
    claim: registrations.Claim
    options: SessionOptions
    end_stream: Callable[[ServiceError], None]
    last_heartbeat: float
    stored: bool = False
    leaves_at: float | None = None
    """Set once its stream has ended."""
    timer: asyncio.TimerHandle | None = None


class Sessions:
    def __init__(self, store: Store, replica_lease: ReplicaLease) -> None:
        self._store = store
        self._state = store.state
        self._replica_lease = replica_lease
        self._by_key: dict[str, list[Session]] = {}
        self._loop = ControlLoop("sessions", self._reconcile, store.commit_all, period=2)

    @contextlib.asynccontextmanager
    async def join(
        self, member: Member, options: SessionOptions, end_stream: Callable[[ServiceError], None]
    ) -> AsyncIterator[Session]:
        """Keeps the member registered for the block, and for its grace after that."""
        self._replica_lease.require_healthy()
        # A repeated first join gives the same id, and so is not taken for a rival.
        seed = (options.request_id or secrets.token_hex(16)).encode()
        record = SessionRecord(
            session_id=options.session_id or hashlib.sha256(seed).hexdigest()[:32],
            attachment=secrets.token_hex(8),
            attempt=options.attempt,
        )
        claim = registrations.Claim(
            member, record, self._replica_lease.lease, resuming=bool(options.session_id)
        )
        session = Session(claim, options, end_stream, time.monotonic())
        self._by_key.setdefault(claim.key, []).append(session)
        grace = options.reconnect_grace
        try:
            await self._register(claim)
            session.stored, session.last_heartbeat = True, time.monotonic()
            self._loop.add(claim.key)
            self._check_expiry(session)
            yield session
        except StoreError:
            # The fault is ours, and sends the member looking for another replica.
            grace = max(grace, registrations.RETURN_WINDOW)
            raise
        finally:
            if session in self._by_key.get(claim.key, ()):
                session.leaves_at = time.monotonic() + grace
                self._check_expiry(session)

    def on_heartbeat(self, session: Session) -> bool:
        """Records a heartbeat. Returns False if unhealthy: no reply makes the member move."""
        session.last_heartbeat = time.monotonic()
        return self._replica_lease.healthy

    async def set_state(self, session: Session, state: MemberState.ValueType) -> None:
        if session.claim.member.state != state:
            session.claim.member.state = state
            await self._write(lambda: registrations.update(self._state, session.claim))

    async def leave(self, session: Session) -> None:
        claim = session.claim
        self._forget(session)
        await self._write(
            lambda: (
                registrations.remove(self._state, claim.key, claim.lease)
                if self._state.sessions.get(claim.key) == claim.session
                else None
            )
        )

    async def run(self) -> None:
        """Ends streams that lost their member key, and removes our keys that have no session."""
        members = Watch(self._state.members, lambda row: [member_key(row.value)])
        await self._loop.run(Watch(self._state.sessions, own_key), members)

    def _reconcile(self, current: Pass) -> list[Txn]:
        state, lease, removals = self._state, self._replica_lease.lease, []
        for key in current.keys:
            sessions, holder = self._by_key.get(key, ()), state.sessions.get(key)
            for session in sessions:
                if session.stored and (loss := registrations.lost(state, session.claim)):
                    session.end_stream(loss)
            ours = any(row.lease == lease for row in state.members_by_key[key].values())
            if ours and all(one.claim.session != holder for one in sessions):
                removals.append(registrations.remove(state, key, lease))
        return removals

    async def _register(self, claim: registrations.Claim) -> None:
        for row in self._state.members_by_key[claim.key].values():
            if claim.resuming and row.revision == self._state.sessions.revision(claim.key):
                self._replica_lease.note_arrival(row.lease)
        try:
            await self._write(lambda: registrations.register(self._state, claim))
        except ServiceError as refusal:
            if refusal.reason is not Reason.DISPLACED:
                raise
            # That refusal is final, so it must not rest on a stale cache.
            await self._store.sync()
            await self._write(lambda: registrations.register(self._state, claim))

    async def _write(self, decide: Callable[[], Txn | None]) -> None:
        await self._store.transact(decide, shared=True)

    def _check_expiry(self, session: Session) -> None:
        """Drops the session if it has expired, or else sets a timer for when it could."""
        if session.timer:
            session.timer.cancel()
        options = session.options
        due = session.leaves_at or session.last_heartbeat + options.ttl
        # While we were disconnected from etcd, the member was right to try another replica.
        due = max(due, self._replica_lease.recovered_at + registrations.RETURN_WINDOW)
        remaining = due - time.monotonic() if self._replica_lease.healthy else 1.0
        if remaining > 0:
            loop = asyncio.get_running_loop()
            session.timer = loop.call_later(remaining + 0.001, self._check_expiry, session)
            return
        self._forget(session)
        session.end_stream(
            ServiceError(
                Reason.SESSION_EXPIRED,
                f"No heartbeat came for {options.ttl:g} s, so the member was removed. "
                "Join again, and send heartbeats at the interval given.",
            )
        )

    def _forget(self, session: Session) -> None:
        key = session.claim.key
        session.stored = False
        if session.timer:
            session.timer.cancel()
        if others := [one for one in self._by_key.pop(key, ()) if one is not session]:
            self._by_key[key] = others
        self._loop.add(key)
