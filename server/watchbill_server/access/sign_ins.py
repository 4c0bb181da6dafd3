"""Makes links to the dashboard, and trades each for a sign-in, once.

Another account can take a loopback port when its replica has stopped, and read what a browser
sends there. So a token that travels over plain HTTP works only at the replica that holds the port.
An open page outlasts that with a key that it never sends: the next replica on that port proves
that it has the key too, and both work out the next token from it. A reload loses the key, since
a page that the other account served could read whatever was stored.
"""

import hmac
import secrets
import time
from itertools import islice

from watchbill.v1.admin_pb2 import CreateDashboardLinkResponse
from watchbill_server import limits
from watchbill_server.access.credentials import SIGN_IN, has_lapsed, signed_in, token_hash
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.records.records_pb2 import ReplicaRecord, SignInRecord
from watchbill_server.store.replica_lease import disconnected_error
from watchbill_server.store.state import State
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn

_MOST_SWEPT = 50


async def create_link(store: Store, replica: str, token: str | None) -> CreateDashboardLinkResponse:
    """Returns a dashboard link to `replica`, or to another if that one has no HTTP.

    With no token, the link holds no secret.
    """
    state = store.state
    await store.sync()
    server = _web_server(state, replica)
    link = CreateDashboardLinkResponse(url=f"{server.http}/", host=server.replica.host)
    if token is None:
        return link
    # Otherwise a sign-in could renew itself for ever.
    if not state.tokens_by_hash[token_hash(token)]:
        raise ServiceError(
            Reason.SCOPE_TOO_LOW,
            "A node or a browser cannot make a link. Use a token from `watchbill token create`.",
        )
    code, now = secrets.token_hex(16), time.time()
    key = token_hash(code)
    record = _record(token_hash(token), now + limits.LINK_SECONDS, server)

    def decide() -> Txn | None:
        if key in state.sign_ins.rows:
            return None
        return _make_room(state, record.token_sha256, now).put(state.sign_ins, key, record)

    await store.transact(decide)
    # A fragment is sent to no server, and so reaches no proxy's log.
    link.url += f"#sign-in={code}"
    link.expires_at.FromSeconds(int(record.expires_at))
    return link


async def redeem(store: Store, replica: str, code: str) -> str:
    """Uses up a link's code, and returns a token for the browser that came to this replica."""
    state, token = store.state, f"{SIGN_IN}_{secrets.token_hex(24)}"

    def decide() -> Txn | None:
        hashed = token_hash(as_stored(state, replica, token))
        if hashed in state.sign_ins.rows:
            return None
        now = time.time()
        if code.startswith(SIGN_IN) or not signed_in(state, code, now):
            raise ServiceError(
                Reason.TOKEN_INVALID,
                "The link has been used, or has run out. Run `watchbill dashboard` for a new one.",
            )
        if (here := state.replicas.get(replica)) is None:
            raise disconnected_error(store)
        link = state.sign_ins[token_hash(code)]
        record = _record(link.token_sha256, now + limits.SIGN_IN_SECONDS, here)
        change = Txn().delete(state.sign_ins, token_hash(code))
        return change.put(state.sign_ins, hashed, record)

    await store.sync()
    await store.transact(decide)
    return token


def as_stored(state: State, replica: str, token: str) -> str:
    """Returns the token that a browser's stands for at `replica`. Any other is left as it is.

    A crashed replica's sign-ins last until its lease ends, and other replicas accept them in
    relayed calls. They know only this form, which never crosses the HTTP port.
    """
    here = state.replicas.get(replica)
    if not token.startswith(SIGN_IN) or (here and here.http.startswith("https:")):
        return token
    return f"{SIGN_IN}_{_sign(state.installation.signing_key, f'sign-in {replica} {token}')}"


def renewal(state: State, replica: str, token: str) -> dict[str, str]:
    """Returns a ticket, which is no secret, and its key, for a sign-in that ends with `replica`."""
    record, here = state.sign_ins.get(token_hash(token)), state.replicas.get(replica)
    if record is None or here is None or record.replica != replica:
        return {}
    claims = f"{record.token_sha256}_{record.expires_at!r}"
    return {"ticket": _ticket(state, here, claims), "key": _renewal_key(state, here, claims)}


async def renew(store: Store, replica: str, ticket: str, challenge: str) -> dict[str, str]:
    """Signs in whoever has the ticket's key, until the same time. The answer holds no secret."""
    state, claims = store.state, ticket.rpartition("_")[0]
    await store.sync()
    if (here := state.replicas.get(replica)) is None:
        raise disconnected_error(store)
    ended = ServiceError(
        Reason.TOKEN_INVALID, "The sign-in has ended. Run `watchbill dashboard` for a new link."
    )
    if not hmac.compare_digest(ticket.encode(), _ticket(state, here, claims).encode()):
        raise ended
    key, (token_sha256, expires_at) = _renewal_key(state, here, claims), claims.split("_")
    record = _record(token_sha256, float(expires_at), here)
    token = f"{SIGN_IN}_{_sign(key.encode(), f'token {replica}')}"
    hashed = token_hash(as_stored(state, replica, token))

    def decide() -> Txn | None:
        if has_lapsed(state, record, time.time()):
            raise ended
        if hashed in state.sign_ins.rows:
            return None
        return _make_room(state, token_sha256, time.time()).put(state.sign_ins, hashed, record)

    await store.transact(decide)
    return {"replica": replica, "proof": _sign(key.encode(), f"proof {replica} {challenge}")}


def _ticket(state: State, server: ReplicaRecord, claims: str) -> str:
    return f"{claims}_{_sign(_renewal_key(state, server, claims).encode(), 'ticket')}"


def _renewal_key(state: State, server: ReplicaRecord, claims: str) -> str:
    # It depends on the port, so whoever has taken that cannot get a proof from another replica.
    about = f"renewal {server.replica.host} {server.http} {claims}"
    return _sign(state.installation.signing_key, about)


def _sign(key: bytes, text: str) -> str:
    return hmac.digest(key, text.encode(), "sha256").hex()


def _web_server(state: State, preferred: str) -> ReplicaRecord:
    serving = [row for row in state.replicas.rows.values() if row.value.http]
    if not serving:
        raise ServiceError(
            Reason.NO_DASHBOARD,
            "No replica serves HTTP, because its port was taken. "
            "Restart `watchbill serve` with --http 127.0.0.1:0, or with another port.",
        )
    return min(serving, key=lambda row: (row.id != preferred, row.id)).value


def _record(token_sha256: str, expires_at: float, server: ReplicaRecord) -> SignInRecord:
    replica = "" if server.http.startswith("https:") else server.replica.id
    return SignInRecord(token_sha256=token_sha256, expires_at=expires_at, replica=replica)


def _make_room(state: State, token_sha256: str, now: float) -> Txn:
    """Drops records that have lapsed, and those that would take the token past its limit."""
    rows = state.sign_ins.rows.values()
    lapsed = (row for row in rows if has_lapsed(state, row.value, now))
    own = [
        row
        for row in rows
        if row.value.token_sha256 == token_sha256 and not has_lapsed(state, row.value, now)
    ]
    own.sort(key=lambda row: -row.value.expires_at)
    change = Txn()
    for row in islice([*own[limits.SIGN_INS_PER_TOKEN - 1 :], *lapsed], _MOST_SWEPT):
        change.delete(state.sign_ins, row.id)
    return change
