"""Decides which session holds a member key (app, role and address). Does no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass

from watchbill.v1.member_pb2 import Member
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.membership.node_members import as_listed
from watchbill_server.records.records_pb2 import SessionRecord
from watchbill_server.store.member_keys import member_id, member_key
from watchbill_server.store.state import State
from watchbill_server.store.tables import Txn
from watchbill_server.util.timers import ConditionTimers

RETURN_WINDOW = 10.0
"""Seconds that members have to come back after their replica's lease has ended."""


@dataclass
class Claim:
    """One Register stream's claim to a member key."""

    member: Member
    session: SessionRecord
    lease: int
    resuming: bool

    @property
    def key(self) -> str:
        return member_key(self.member)


def register(state: State, claim: Claim) -> Txn | None:
    """Stores a claim. A new session displaces the key's holder; a resumed one is refused."""
    holder = state.sessions.get(claim.key)
    if holder and holder.session_id == claim.session.session_id:
        if holder.attempt > claim.session.attempt:
            raise _moved()
    elif holder and holder.session_id and claim.resuming:
        raise _displaced(claim)
    return _write(state, claim)


def update(state: State, claim: Claim) -> Txn | None:
    if loss := lost(state, claim):
        raise loss
    return _write(state, claim)


def lost(state: State, claim: Claim) -> ServiceError | None:
    """Returns the error that says why a stored claim no longer holds, or None if it does."""
    holder = state.sessions.get(claim.key)
    if holder and holder.session_id != claim.session.session_id:
        return _displaced(claim)
    leases = {row.lease for row in state.members_by_key[claim.key].values()}
    if holder != claim.session or not leases:
        return _moved()
    return None if claim.lease in leases else _displaced(claim)


def remove(state: State, key: str, lease: int) -> Txn:
    """Removes a session, and those of the member's public keys that are on `lease`."""
    change = Txn().delete(state.sessions, key)
    for row in state.members_by_key[key].values():
        if row.lease == lease:
            change.delete(state.members, row.id)
    return change


def expire_detached(state: State, timers: ConditionTimers) -> Iterator[Txn]:
    """Deletes sessions that did not resume in time, so that their lists stop being stale."""
    for absent in state.detached_sessions.groups.values():
        for row in absent.values():
            if timers.elapsed("missing", row.id, row.revision) > RETURN_WINDOW:
                yield Txn().delete(state.sessions, row.id)


def void_sessions(state: State) -> Iterator[Txn]:
    """Blanks every session after a restore, since its member may have left or been replaced.

    A session with no id gives way to whoever resumes, and keeps the list stale until then.
    """
    for row in state.sessions.rows.values():
        if row.value.session_id:
            change = Txn().put(state.sessions, row.id, SessionRecord())
            for public in state.members_by_key[row.id].values():
                if public.revision == row.revision:
                    change.delete(state.members, public.id)
            yield change


def _write(state: State, claim: Claim) -> Txn:
    change = Txn().put(state.sessions, claim.key, claim.session)
    for row_id in state.members_by_key[claim.key]:
        change.delete(state.members, row_id)
    member = as_listed(state, claim.member)
    return change.put(state.members, member_id(member), member, claim.lease)


def _displaced(claim: Claim) -> ServiceError:
    return ServiceError(
        Reason.DISPLACED,
        f"Another process has registered {claim.member.address} in the app {claim.member.app!r}. "
        "Stop this one, or give each its own address.",
    )


def _moved() -> ServiceError:
    return ServiceError(
        Reason.SESSION_MOVED,
        "This stream no longer holds its session. Resume it, unless a newer stream already has.",
    )
