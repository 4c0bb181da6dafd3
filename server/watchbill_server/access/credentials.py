"""Resolves a bearer token to a caller and its scope, and signs jobs' and nodes' credentials.

Users' tokens are random, and stored as hashes. Those of jobs and nodes are signed and not stored:
a node's ends with its incarnation, or with its app's secret. A job's only ever opens that job,
and outlasts its record so that a late runner can be told to go. A browser's sign-in is stored as a
hash too, and reads what the token behind it may. The replicas' own is stored as a user's is, but is
worked out from its name, so that a replica with no files has it too.
"""

import hashlib
import hmac
import math
import secrets
from dataclasses import dataclass

from watchbill.v1 import admin_pb2 as pb
from watchbill.v1.node_pb2 import Node
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.records.records_pb2 import SignInRecord
from watchbill_server.store.state import State, has_ended, request_key_of

_USER, _NODE, _JOB = "wb", "wbnode", "wbjob"
SIGN_IN = "wbview"


@dataclass(frozen=True)
class Caller:
    name: str
    scope: pb.Scope.ValueType = pb.SCOPE_UNSPECIFIED
    app: str = ""
    """The one app that it may touch, or empty for all."""
    node_id: str = ""
    job_tag: str = ""
    token_name: str = ""
    """For events and the log. No token's name has a colon, so a node's is node:ID."""
    pool: str = ""
    """For a host token, which has no scope: the pool that it may join."""

    def require(self, scope: pb.Scope.ValueType, action: str) -> None:
        if self.scope < scope:
            word = pb.Scope.Name(scope).removeprefix("SCOPE_").lower()
            raise ServiceError(
                Reason.SCOPE_TOO_LOW,
                f"{action} needs the scope {word}, which {self.name} lacks. "
                f"Ask an admin for `watchbill token create NAME --scope {word}`.",
            )

    def require_host(self, cluster: str) -> None:
        if self.pool and self.pool == cluster:
            return
        if self.scope < pb.SCOPE_ADMIN:
            has = f"has for {self.pool!r} alone" if self.pool else "lacks"
            raise ServiceError(
                Reason.SCOPE_TOO_LOW,
                f"Joining {cluster[:63]!r} needs the scope host for that pool, which {self.name} "
                f"{has}. Get one with `watchbill token create NAME --scope host --cluster POOL`.",
            )
        self.require_all_apps("Joining")

    def require_all_apps(self, action: str) -> None:
        if self.app:
            raise ServiceError(
                Reason.WRONG_APP,
                f"{action} concerns every app, and the credential is for {self.app!r} alone. "
                "Use another token.",
            )

    def sees(self, app: str) -> bool:
        return self.app in ("", app)

    def require_app(self, app: str) -> None:
        if not self.sees(app):
            raise ServiceError(
                Reason.WRONG_APP,
                f"The credential is for the app {self.app!r} alone. Name that app, "
                "or use another token.",
            )


ANYONE = Caller("anyone", pb.SCOPE_ADMIN)


def new_user_token() -> str:
    return f"{_USER}_{secrets.token_hex(24)}"


def replicas_token(state: State, name: str) -> str:
    return f"{_USER}_{_signature(state, f'{_USER}_{name}')}"


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def node_token(state: State, node: Node) -> str:
    app = state.apps.get(node.app)
    secret = app.secret if app and state.requests[request_key_of(node)].under_app_secret else b""
    return _signed(state, f"{_NODE}_{node.id}_{node.incarnation}", secret)


def job_token(state: State, tag: str) -> str:
    return _signed(state, f"{_JOB}_{tag}")


def cluster_secret(state: State, cluster: str) -> bytes:
    return hmac.digest(state.installation.signing_key, f"cluster {cluster}".encode(), "sha256")


def identify(state: State, token: str, now: float) -> Caller:
    kind, *claims = token.split("_")
    if kind == _JOB and claims and _matches(token, job_token(state, claims[0])):
        return Caller(f"the job {claims[0]}", job_tag=claims[0])
    if kind == _NODE and claims:
        return _node_caller(state, claims[0], token)
    if kind == SIGN_IN:
        if caller := signed_in(state, token, now):
            return caller
        raise ServiceError(
            Reason.TOKEN_INVALID,
            "The sign-in has run out, or has ended with its token or its replica. "
            "Run `watchbill dashboard` for a new link.",
        )
    return _user_caller(state, token_hash(token), now)


def signed_in(state: State, secret: str, now: float) -> Caller | None:
    """Returns the caller behind a dashboard link or a sign-in, while that is valid."""
    record = state.sign_ins.get(token_hash(secret))
    if record is None or has_lapsed(state, record, now):
        return None
    user = _user_caller(state, record.token_sha256, now)
    return Caller(f"a browser signed in by {user.name}", pb.SCOPE_READ, user.app)


def has_lapsed(state: State, record: SignInRecord, now: float) -> bool:
    return (
        now >= record.expires_at
        or not state.tokens_by_hash[record.token_sha256]
        or bool(record.replica and record.replica not in state.replicas.rows)
    )


def _user_caller(state: State, sha256: str, now: float) -> Caller:
    for row in (state.tokens_by_hash[sha256] or state.host_tokens_by_hash[sha256]).values():
        info = row.value.info
        expires_at = info.expires_at.ToMilliseconds() / 1000 or math.inf
        if now >= expires_at:
            raise ServiceError(
                Reason.TOKEN_EXPIRED,
                f"The token {info.name!r} expired at {info.expires_at.ToJsonString()}. "
                "Get a new one with `watchbill token create`.",
            )
        if info.scope == pb.SCOPE_HOST:
            return Caller(f"the token {info.name!r}", token_name=info.name, pool=info.cluster)
        return Caller(f"the token {info.name!r}", info.scope, info.app, token_name=info.name)
    raise ServiceError(
        Reason.TOKEN_INVALID,
        "The token is not one of this service's, or has been revoked. Check WATCHBILL_TOKEN, "
        "use the one in the service's client.json, or get one with `watchbill token create`.",
    )


def _node_caller(state: State, node_id: str, token: str) -> Caller:
    record = state.nodes.get(node_id)
    if (
        record is None
        or has_ended(record.node)
        or not _matches(token, node_token(state, record.node))
    ):
        raise ServiceError(
            Reason.TOKEN_INVALID,
            "The token ended with its node's incarnation or its app, or is not this service's. "
            "A program that outlives its node needs one from `watchbill token create`.",
        )
    return Caller(
        f"the node {node_id}",
        # A pool's host may only join. With a scope it could `exec` in the other hosts.
        pb.SCOPE_UNSPECIFIED if record.pool_host.pool else pb.SCOPE_ALLOCATE,
        record.node.app,
        node_id=node_id,
        token_name=f"node:{node_id}",
    )


def _matches(given: str, right: str) -> bool:
    return hmac.compare_digest(given.encode(), right.encode())


def _signed(state: State, claims: str, secret: bytes = b"") -> str:
    return f"{claims}_{_signature(state, claims, secret)}"


def _signature(state: State, claims: str, secret: bytes = b"") -> str:
    key = state.installation.signing_key + secret
    return hmac.digest(key, claims.encode(), "sha256")[:24].hex()
