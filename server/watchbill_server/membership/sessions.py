"""The members whose streams this replica holds.

Heartbeats stay in memory. Keys hang on the replica's own lease, so idle members cost no writes.
"""

import asyncio
import contextlib
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass

from watchbill.v1.member_pb2 import Member, MemberState
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.membership import registrations
from watchbill_server.records.records_pb2 import SessionRecord
from watchbill_server.store.member_keys import member_key
from watchbill_server.store.replica_lease import LEASE_TTL, ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import forever


@dataclass(frozen=True)
class Terms:
    """What a member asks of its session."""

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
    terms: Terms
    end_stream: Callable[[ServiceError], None]
    heard_at: float
    stored: bool = False
    leaves_at: float | None = None
    """Set once its stream has ended."""
    timer: asyncio.TimerHandle | None = None


class Sessions:
    def __init__(self, store: Store, replica_lease: ReplicaLease) -> None:
        self._store = store
        self._state = store.state
        self._replica_lease = replica_lease
        self._by_seat: dict[str, list[Session]] = {}

    @contextlib.asynccontextmanager
    async def join(
        self, member: Member, terms: Terms, end_stream: Callable[[ServiceError], None]
    ) -> AsyncIterator[Session]:
        """Keeps the member registered for the block, and for its grace after that."""
        self._replica_lease.require_healthy()
        # A repeated first join gives the same id, and so is not taken for a rival.
        seed = (terms.request_id or secrets.token_hex(16)).encode()
        record = SessionRecord(
            session_id=terms.session_id or hashlib.sha256(seed).hexdigest()[:32],
            attachment=secrets.token_hex(8),
            attempt=terms.attempt,
        )
        claim = registrations.Claim(
            member, record, self._replica_lease.lease, resuming=bool(terms.session_id)
        )
        session = Session(claim, terms, end_stream, time.monotonic())
        self._by_seat.setdefault(claim.seat, []).append(session)
        grace = terms.reconnect_grace
        try:
            await self._take(claim)
            session.stored, session.heard_at = True, time.monotonic()
            self._state.notifier.publish(self, claim.seat)
            self._check_time(session)
            yield session
        except StoreError:
            # The fault is ours, and sends the member looking for another replica.
            grace = max(grace, registrations.RETURN_WINDOW)
            raise
        finally:
            if session in self._by_seat.get(claim.seat, ()):
                session.leaves_at = time.monotonic() + grace
                self._check_time(session)

    def hear(self, session: Session) -> bool:
        """Notes a heartbeat. False if it must go unanswered, which makes the member move."""
        session.heard_at = time.monotonic()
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
                registrations.remove(self._state, claim.seat, claim.lease)
                if self._state.sessions.get(claim.seat) == claim.session
                else None
            )
        )

    async def tidy(self) -> None:
        """Ends streams that have lost their seat, and removes our keys that have no session."""
        state = self._state
        suspects: set[str] = set()

        async def step() -> None:
            await self._store.transact_all(lambda: self._abandoned(suspects))
            suspects.clear()
            for row_id in await changes.next():
                suspects.update(self._seats_touched(row_id))
            for seat in suspects:
                for session in self._by_seat.get(seat, ()):
                    if session.stored and (loss := registrations.lost(state, session.claim)):
                        session.end_stream(loss)

        with state.notifier.subscribe(self, state.sessions, state.members) as changes:
            await forever("sessions", step)

    async def _take(self, claim: registrations.Claim) -> None:
        for key in self._state.members_by_key[claim.seat].values():
            if claim.resuming and key.revision == self._state.sessions.revision(claim.seat):
                self._replica_lease.note_arrival(key.lease)
        try:
            await self._write(lambda: registrations.take(self._state, claim))
        except ServiceError as refusal:
            if refusal.reason is not Reason.DISPLACED:
                raise
            # That verdict is final, so it must not rest on an old view.
            await self._store.sync()
            await self._write(lambda: registrations.take(self._state, claim))

    async def _write(self, decide: Callable[[], Txn | None]) -> None:
        await self._store.transact(decide, shared=True)

    def _seats_touched(self, row_id: str) -> Iterator[str]:
        """`row_id` is a seat, or a public key's id, which has a state before its address."""
        parts = row_id.split("/", 3)
        yield "/".join(parts[:2] + parts[-1:])
        if member := self._state.members.get(row_id):
            yield member_key(member)

    def _abandoned(self, suspects: set[str]) -> Iterator[Txn]:
        lease = self._replica_lease.lease
        for seat in suspects:
            holder = self._state.sessions.get(seat)
            ours = any(row.lease == lease for row in self._state.members_by_key[seat].values())
            if ours and all(one.claim.session != holder for one in self._by_seat.get(seat, ())):
                yield registrations.remove(self._state, seat, lease)

    def _check_time(self, session: Session) -> None:
        """Drops the session if its time is up, or else looks again when it could be."""
        if session.timer:
            session.timer.cancel()
        terms = session.terms
        due = session.leaves_at or session.heard_at + terms.ttl
        # While we were out of touch, the member was right to go looking for another replica.
        due = max(due, self._replica_lease.recovered_at + registrations.RETURN_WINDOW)
        remaining = due - time.monotonic() if self._replica_lease.healthy else 1.0
        if remaining > 0:
            loop = asyncio.get_running_loop()
            session.timer = loop.call_later(remaining + 0.001, self._check_time, session)
            return
        self._forget(session)
        session.end_stream(
            ServiceError(
                Reason.SESSION_EXPIRED,
                f"No heartbeat came for {terms.ttl:g} s, so the member was removed. "
                "Join again, and send heartbeats at the interval given.",
            )
        )

    def _forget(self, session: Session) -> None:
        seat = session.claim.seat
        session.stored = False
        if session.timer:
            session.timer.cancel()
        if others := [one for one in self._by_seat.pop(seat, ()) if one is not session]:
            self._by_seat[seat] = others
        self._state.notifier.publish(self, seat)
