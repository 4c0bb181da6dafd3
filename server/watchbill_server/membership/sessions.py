"""Tracks the heartbeats of the members whose Register streams this replica serves.

Heartbeats stay in memory. Keys use the replica's own lease, so idle members cost no writes.
A member may have its connection's pings stand for its heartbeats. Those reach no Python code, so
the kernel is asked about them, once a second, for the members whose last known ping is old.
"""

import asyncio
import contextlib
import hashlib
import secrets
import threading
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from watchbill.v1.member_pb2 import Member, MemberState
from watchbill_server.errors import Reason, ServiceError, StoreError
from watchbill_server.membership import registrations
from watchbill_server.membership.connections import Connections, Peer
from watchbill_server.records.records_pb2 import SessionRecord
from watchbill_server.store.control_loop import ControlLoop, Pass, Watch, own_key
from watchbill_server.store.member_keys import member_key
from watchbill_server.store.replica_lease import LEASE_TTL, ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import forever, running

_CHECK_PINGS_EVERY = 1.0
_PING_LATE_AFTER = 5.5
"""Longer than a member waits between pings (4 s), and shorter than until it gives up (7.5 s)."""


@dataclass(frozen=True)
class SessionOptions:
    """The timeouts and ids that a member sent when it joined."""

    ttl: float
    reconnect_grace: float
    session_id: str = ""
    request_id: str = ""
    attempt: int = 0
    pings_from: Peer | None = None
    """The member's end of the connection, if it asked for its pings to count."""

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
    pings_from: Peer | None
    """Set if its pings count."""
    is_ping_late: bool = False
    stored: bool = False
    leaves_at: float | None = None
    """Set once its stream has ended."""
    timer: asyncio.TimerHandle | None = None


class Sessions:
    def __init__(self, store: Store, replica_lease: ReplicaLease, connections: Connections) -> None:
        self._store = store
        self._state = store.state
        self._replica_lease = replica_lease
        self._connections = connections
        self._pinging: dict[Session, Peer] = {}
        self._has_had_pings = asyncio.Event()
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
        peer = options.pings_from
        if peer and not self._connections.can_tell_silence(peer):
            peer = None
        session = Session(claim, options, end_stream, time.monotonic(), peer)
        self._by_key.setdefault(claim.key, []).append(session)
        grace = options.reconnect_grace
        try:
            await self._register(claim)
            session.stored, session.last_heartbeat = True, time.monotonic()
            self._loop.add(claim.key)
            if peer:
                self._pinging[session] = peer
                self._has_had_pings.set()
            else:
                self._check_expiry(session)
            yield session
        except StoreError:
            # The fault is ours, and sends the member looking for another replica.
            grace = max(grace, registrations.RETURN_WINDOW)
            raise
        finally:
            self._pinging.pop(session, None)
            if session.is_ping_late:
                # gRPC closes a connection whose ping is lost, though the member is alive.
                ttl_left = session.last_heartbeat + options.ttl - time.monotonic()
                grace = max(grace, min(ttl_left, registrations.RETURN_WINDOW))
            if session in self._by_key.get(claim.key, ()):
                session.leaves_at = time.monotonic() + grace
                self._check_expiry(session)

    def on_heartbeat(self, session: Session) -> bool:
        """Records a heartbeat. Returns False if unhealthy: no reply makes the member move."""
        session.last_heartbeat, session.is_ping_late = time.monotonic(), False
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
        async with running(self._follow_pings()):
            await self._loop.run(Watch(self._state.sessions, own_key), members)

    async def _follow_pings(self) -> None:
        await self._has_had_pings.wait()
        ended = threading.Event()
        threading.Thread(target=self._disconnect_while_unhealthy, args=[ended], daemon=True).start()
        try:
            await forever("pings", self._check_pings, _CHECK_PINGS_EVERY)
        finally:
            ended.set()

    async def _check_pings(self) -> None:
        """Starts the timer of each member whose ping is late. The others need none."""
        old = time.monotonic() - _PING_LATE_AFTER
        due = [session for session in self._pinging if session.last_heartbeat < old]
        if unknown := [session for session in due if not self._read_ping(session)]:
            missing = {session.pings_from for session in unknown}
            self._connections.scan(known=set(self._pinging.values()) - missing)
            for session in unknown:
                self._read_ping(session)
        for session in due:
            if session.last_heartbeat < old:
                self._check_expiry(session)

    def _read_ping(self, session: Session) -> bool:
        """Counts the connection's last data as a heartbeat. Returns False if it is not found."""
        silence = self._connections.silence(self._pinging[session])
        if silence is not None:
            session.last_heartbeat = max(session.last_heartbeat, time.monotonic() - silence)
            session.is_ping_late = silence > _PING_LATE_AFTER
        return silence is not None

    def _disconnect_while_unhealthy(self, ended: threading.Event) -> None:
        """Makes members that ping move, as unanswered heartbeats make the others.

        gRPC answers pings even while the event loop is stuck, so this has a thread of its own.
        """
        was_healthy = True
        while not ended.wait(_CHECK_PINGS_EVERY):
            is_healthy = self._replica_lease.healthy
            if not (is_healthy or was_healthy) and (peers := set(self._pinging.copy().values())):
                with contextlib.suppress(OSError):
                    self._connections.shut_down(peers)
            was_healthy = is_healthy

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
        if session in self._pinging and self._read_ping(session) and not session.is_ping_late:
            return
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
        sign, cure = "heartbeat", "Join again, and send heartbeats at the interval given."
        if session.pings_from:
            sign, cure = "ping", "Join again. Behind a proxy that answers pings, leave out pings."
        session.end_stream(
            ServiceError(
                Reason.SESSION_EXPIRED,
                f"No {sign} came for {options.ttl:g} s, so the member was removed. {cure}",
            )
        )

    def _forget(self, session: Session) -> None:
        key = session.claim.key
        session.stored = False
        self._pinging.pop(session, None)
        if session.timer:
            session.timer.cancel()
        if others := [one for one in self._by_key.pop(key, ()) if one is not session]:
            self._by_key[key] = others
        self._loop.add(key)
