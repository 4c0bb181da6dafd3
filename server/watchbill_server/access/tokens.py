"""Makes and revokes users' tokens."""

import secrets
import time

from watchbill._shared.values import suggest
from watchbill.v1.admin_pb2 import SCOPE_ADMIN, SCOPE_HOST, TokenInfo
from watchbill_server import limits
from watchbill_server.access.credentials import Caller, new_user_token, replicas_token, token_hash
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.records.records_pb2 import TokenRecord
from watchbill_server.store.state import ONLY, State
from watchbill_server.store.store import Store
from watchbill_server.store.tables import Txn


async def create_token(store: Store, info: TokenInfo, ttl: float | None = None) -> str:
    """Stores a token, fills in the times of `info`, and returns the secret."""
    tokens, others = store.state.tokens, store.state.host_tokens
    if info.scope == SCOPE_HOST:
        tokens, others = others, tokens
    token = new_user_token()
    now = time.time()
    info.created_at.FromMilliseconds(int(now * 1000))
    if ttl:
        info.expires_at.FromMilliseconds(int((now + ttl) * 1000))
    record = TokenRecord(info=info, sha256=token_hash(token))

    def decide() -> Txn | None:
        if tokens.get(info.name) == record:
            return None
        if info.name in tokens.rows or info.name in others.rows:
            raise ServiceError(
                Reason.TOKEN_EXISTS,
                f"There is already a token named {info.name!r}. Choose another name, or revoke it.",
            )
        if len(tokens.rows) + len(others.rows) >= limits.TOKENS:
            raise ServiceError(
                Reason.LIMIT_EXCEEDED,
                f"The service is at its limit of {limits.TOKENS} tokens. Revoke some first.",
            )
        return Txn().expect(others, info.name).put(tokens, info.name, record)

    await store.sync()
    await store.transact(decide)
    return token


async def shared_admin_token(store: Store) -> str:
    """Returns the admin token of every replica's client.json, making a new one if revoked."""
    state = store.state

    def decide() -> Txn | None:
        if _find_shared(state):
            return None
        info = TokenInfo(name=f"serve-{secrets.token_hex(6)}", scope=SCOPE_ADMIN)
        info.created_at.GetCurrentTime()
        record = TokenRecord(info=info, sha256=token_hash(replicas_token(state, info.name)))
        # Rewriting the installation makes replicas that start together conflict, so one wins.
        change = Txn().put(state.installations, ONLY, state.installation)
        return change.put(state.tokens, info.name, record)

    await store.sync()
    while not (token := _find_shared(state)):
        await store.transact(decide)
    return token


def _find_shared(state: State) -> str | None:
    for name, row in state.tokens.rows.items():
        if row.value.sha256 == token_hash(token := replicas_token(state, name)):
            return token
    return None


def visible_to(state: State, caller: Caller) -> list[TokenRecord]:
    rows = (*state.host_tokens.rows.values(), *state.tokens.rows.values())
    return [row.value for row in rows if caller.sees(row.value.info.app)]


async def revoke_token(store: Store, name: str, caller: Caller) -> None:
    await store.sync()
    visible = {one.info.name: one for one in visible_to(store.state, caller)}
    if name not in visible:
        raise ServiceError(
            Reason.TOKEN_NOT_FOUND, f"There is no token named {name!r}; {suggest(name, visible)}"
        )
    is_host = visible[name].info.scope == SCOPE_HOST
    tokens = store.state.host_tokens if is_host else store.state.tokens
    await store.transact(
        lambda: Txn().delete(tokens, name) if tokens.get(name) == visible[name] else None
    )
