"""What a bearer token opens.

Users' tokens are random, and stored as hashes. Those of jobs and nodes are signed and not stored:
a node's ends with its incarnation. A job's only ever opens that job, and outlasts its record
so that a late runner can be told to go.
"""

import hashlib
import hmac
import math
import secrets
from dataclasses import dataclass

from watchbill.v1 import admin_pb2 as pb
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.store.state import State, has_ended

_USER, _NODE, _JOB = "wb", "wbnode", "wbjob"


@dataclass(frozen=True)
class Caller:
    name: str
    scope: pb.Scope.ValueType = pb.SCOPE_UNSPECIFIED
    app: str = ""
    """The one app that it may touch, or empty for all."""
    node_id: str = ""
    job_tag: str = ""

    def require(self, scope: pb.Scope.ValueType, action: str) -> None:
        if self.scope < scope:
            word = pb.Scope.Name(scope).removeprefix("SCOPE_").lower()
            raise ServiceError(
                Reason.SCOPE_TOO_LOW,
                f"{action} needs the scope {word}, which {self.name} lacks. "
                f"Ask an admin for `watchbill token create NAME --scope {word}`.",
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


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def node_token(state: State, node_id: str, incarnation: int) -> str:
    return _signed(state, f"{_NODE}_{node_id}_{incarnation}")


def job_token(state: State, tag: str) -> str:
    return _signed(state, f"{_JOB}_{tag}")


def cluster_secret(state: State, cluster: str) -> bytes:
    return hmac.digest(state.installation.signing_key, f"cluster {cluster}".encode(), "sha256")


def identify(state: State, token: str, now: float) -> Caller:
    kind, *claims = token.split("_")
    if kind in (_NODE, _JOB) and hmac.compare_digest(
        token.encode(), _signed(state, token.rpartition("_")[0]).encode()
    ):
        if kind == _JOB:
            return Caller(f"the job {claims[0]}", job_tag=claims[0])
        return _node_caller(state, claims[0], int(claims[1]))
    for row in state.tokens_by_hash[token_hash(token)].values():
        info = row.value.info
        expires_at = info.expires_at.ToMilliseconds() / 1000 or math.inf
        if now >= expires_at:
            raise ServiceError(
                Reason.TOKEN_EXPIRED,
                f"The token {info.name!r} expired at {info.expires_at.ToJsonString()}. "
                "Get a new one with `watchbill token create`.",
            )
        return Caller(f"the token {info.name!r}", info.scope, info.app)
    raise ServiceError(
        Reason.TOKEN_INVALID,
        "The token is not one of this service's, or has been revoked. Check WATCHBILL_TOKEN, "
        "use the one in the service's client.json, or get one with `watchbill token create`.",
    )


def _node_caller(state: State, node_id: str, incarnation: int) -> Caller:
    record = state.nodes.get(node_id)
    if record is None or has_ended(record.node) or record.node.incarnation != incarnation:
        raise ServiceError(
            Reason.TOKEN_INVALID,
            f"The token ended with incarnation {incarnation} of the node {node_id}. "
            "A program that outlives its node needs one from `watchbill token create`.",
        )
    return Caller(f"the node {node_id}", pb.SCOPE_ALLOCATE, record.node.app, node_id=node_id)


def _signed(state: State, claims: str) -> str:
    signature = hmac.digest(state.installation.signing_key, claims.encode(), "sha256")
    return f"{claims}_{signature[:24].hex()}"
