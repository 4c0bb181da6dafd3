"""Calls etcd's RPCs, with TLS, passwords, failover between endpoints and one kind of error."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import grpc
from aetcd import rpc

from watchbill_server.errors import Reason, StoreError
from watchbill_server.telemetry import metrics

log = logging.getLogger(__name__)

READ_TIMEOUT = 2.0
WRITE_TIMEOUT = 5.0
_SHRINK_TIMEOUT = 600.0
_WARN_EVERY = 60.0
_EMBEDDED = "the embedded etcd"
_CHECK_QUORUM = "Check that etcd is running and has a quorum, then try again."
_CHANNEL_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.use_local_subchannel_pool", 1),
    # etcd drops a client that pings more often than every 5 s.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 5_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.bdp_probe", 0),
)
_STALE_TOKEN = ("invalid auth token", "revision of auth store is old", "user name is empty")
_NO_ANSWER = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED)


@dataclass(frozen=True)
class Connection:
    """How to reach etcd."""

    targets: Sequence[str]
    tls: bool = False
    ca: bytes | None = None
    certificate: bytes | None = None
    key: bytes | None = field(default=None, repr=False)
    user: str = ""
    password: str = field(default="", repr=False)
    doubt: Callable[[], str] = str
    """Says why this etcd may no longer be the service's store. Nothing is asked of it then."""
    why_silent: Callable[[], str] = lambda: _CHECK_QUORUM
    """Says why it gives no answer, or what to check."""


class AccessDeniedError(StoreError):
    """etcd answered, and does not accept our credentials."""


class _Endpoint:
    def __init__(self, target: str, connection: Connection) -> None:
        self.name = _EMBEDDED if target.startswith("unix:") else f"etcd at {target}"
        options: list[tuple[str, Any]] = list(_CHANNEL_OPTIONS)
        if connection.tls:
            credentials = grpc.ssl_channel_credentials(
                connection.ca, connection.key, connection.certificate
            )
            self.channel = grpc.aio.secure_channel(target, credentials, options)
        else:
            options.append(("grpc.default_authority", "localhost"))
            self.channel = grpc.aio.insecure_channel(target, options)
        self.kv = rpc.KVStub(self.channel)
        self.lease = rpc.LeaseStub(self.channel)
        self.watch = rpc.WatchStub(self.channel)
        self.auth = rpc.AuthStub(self.channel)
        self.maintenance = rpc.MaintenanceStub(self.channel)
        self.abandoned = asyncio.Event()


class Etcd:
    """An etcd client that uses one endpoint until it fails. Repeats nothing that may have run."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._endpoints = [_Endpoint(target, connection) for target in connection.targets]
        self._token: str | None = None if connection.user else ""
        self._signing_in = asyncio.Lock()
        self._warned_at = -math.inf
        self.full_at = -math.inf
        """When a write was last refused for lack of space, by the monotonic clock."""

    @property
    def is_embedded(self) -> bool:
        return self._endpoints[0].name == _EMBEDDED

    async def aclose(self) -> None:
        for endpoint in self._endpoints:
            await endpoint.channel.close()

    async def range(self, timeout: float = READ_TIMEOUT, **request: Any) -> Any:
        return await self._call(lambda to: to.kv.Range, rpc.RangeRequest(**request), timeout)

    async def transact(self, request: Any) -> Any:
        return await self._call(lambda to: to.kv.Txn, request, WRITE_TIMEOUT)

    async def grant_lease(self, ttl: int) -> int:
        request = rpc.LeaseGrantRequest(TTL=ttl)
        return int((await self._call(lambda to: to.lease.LeaseGrant, request, WRITE_TIMEOUT)).ID)

    async def renew_lease(self, lease: int) -> bool:
        """Renews a lease once. Returns False if it has expired."""

        def renewal(endpoint: _Endpoint) -> Any:
            async def call(request: Any, **options: Any) -> list[Any]:
                stream = endpoint.lease.LeaseKeepAlive(iter([request]), **options)
                return [reply async for reply in stream]

            return call

        replies = await self._call(renewal, rpc.LeaseKeepAliveRequest(ID=lease), READ_TIMEOUT)
        if not replies:
            raise StoreError(Reason.STORE_UNAVAILABLE, "etcd did not answer a lease's renewal.")
        return bool(replies[0].TTL > 0)

    async def status(self) -> Any:
        return await self._call(lambda to: to.maintenance.Status, rpc.StatusRequest(), READ_TIMEOUT)

    async def shrink(self, revision: int) -> None:
        """Compacts the history before a revision, and gives its space back."""
        compaction = rpc.CompactionRequest(revision=revision, physical=True)
        # It is refused if that history is gone already.
        with contextlib.suppress(StoreError):
            await self._call(lambda to: to.kv.Compact, compaction, _SHRINK_TIMEOUT)
        await self._call(
            lambda to: to.maintenance.Defragment, rpc.DefragmentRequest(), _SHRINK_TIMEOUT
        )

    async def allow_writes(self, member: int) -> None:
        request = rpc.AlarmRequest(action="DEACTIVATE", memberID=member, alarm="NOSPACE")
        await self._call(lambda to: to.maintenance.Alarm, request, WRITE_TIMEOUT)

    async def watch(self, **request: Any) -> AsyncGenerator[Any, None]:
        """Gives etcd's replies, and raises StoreError rather than end or skip anything."""
        endpoint = self._endpoints[0]
        with self._translating(endpoint):
            metadata = await self._metadata(endpoint)
            create = rpc.WatchRequest(create_request=rpc.WatchCreateRequest(**request))
            stream = endpoint.watch.Watch(iter([create]), metadata=metadata)
            try:
                async for reply in stream:
                    if reply.canceled or reply.compact_revision:
                        break
                    yield reply
            finally:
                stream.cancel()
        raise StoreError(Reason.STORE_UNAVAILABLE, f"{endpoint.name} ended the watch.")

    async def until_moved(self) -> None:
        """Returns once the endpoint that is now in use has been given up."""
        await self._endpoints[0].abandoned.wait()

    def move_on(self) -> None:
        endpoint = self._endpoints.pop(0)
        self._endpoints.append(endpoint)
        endpoint.abandoned.set()
        endpoint.abandoned = asyncio.Event()
        # etcd leaves a call unanswered until it has caught up with the call's token, which an etcd
        # that was restored from a snapshot may never do.
        if self._connection.user:
            self._token = None

    async def _call(self, method: Callable[[_Endpoint], Any], request: Any, timeout: float) -> Any:
        endpoint = self._endpoints[0]

        async def attempt() -> Any:
            metadata = await self._metadata(endpoint)
            self._require_no_doubt()
            reply = await method(endpoint)(request, timeout=timeout, metadata=metadata)
            # A write that lands after a successor has copied the data must not be acknowledged.
            self._require_no_doubt()
            return reply

        with self._translating(endpoint), metrics.timing_etcd(request):
            try:
                return await attempt()
            except grpc.aio.AioRpcError as error:
                details = error.details() or ""
                if not (self._connection.user and any(text in details for text in _STALE_TOKEN)):
                    raise
                self._token = None
                return await attempt()

    def _require_no_doubt(self) -> None:
        if doubt := self._connection.doubt():
            raise StoreError(Reason.STORE_UNAVAILABLE, doubt)

    def why_silent(self) -> str:
        return self._connection.doubt() or self._connection.why_silent()

    async def _metadata(self, endpoint: _Endpoint) -> list[tuple[str, str]]:
        if self._token is None:
            async with self._signing_in:
                if self._token is None:
                    self._token = await self._sign_in(endpoint)
        # Without "hasleader", a member that has lost its quorum keeps a watch open and silent.
        return [("hasleader", "true"), *([("token", self._token)] if self._token else [])]

    async def _sign_in(self, endpoint: _Endpoint) -> str:
        request = rpc.AuthenticateRequest(
            name=self._connection.user, password=self._connection.password
        )
        try:
            return str((await endpoint.auth.Authenticate(request, timeout=WRITE_TIMEOUT)).token)
        except grpc.aio.AioRpcError as error:
            if "authentication is not enabled" in (error.details() or ""):
                return ""
            raise

    @contextlib.contextmanager
    def _translating(self, endpoint: _Endpoint) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            if error.code() in _NO_ANSWER and endpoint is self._endpoints[0]:
                self.move_on()
            translated = _translate(endpoint.name, error, self.why_silent)
            if translated.reason is Reason.STORE_FULL:
                self.full_at = time.monotonic()
                if self.full_at > self._warned_at + _WARN_EVERY:
                    self._warned_at = self.full_at
                    log.warning("%s", translated)
            raise translated from None


def _translate(name: str, error: grpc.aio.AioRpcError, why_silent: Callable[[], str]) -> StoreError:
    details = (error.details() or error.code().name).rpartition("last error: ")[2]
    if "database space exceeded" in details:
        hint = (
            "It is compacted now; if this lasts, raise quota under [etcd] and restart the service."
            if name == _EMBEDDED
            else "Compact and defragment it, then run `etcdctl alarm disarm`."
        )
        return StoreError(
            Reason.STORE_FULL,
            f"Nothing can be recorded, because {name} has reached its space quota. {hint}",
        )
    if "too many operations" in details or "request is too large" in details:
        return StoreError(
            Reason.STORE_UNAVAILABLE,
            f"A write is over the limits of {name} ({details}). The service needs etcd's defaults: "
            "restart etcd with --max-txn-ops=128 and --max-request-bytes=1572864, or more.",
        )
    if "CERTIFICATE_VERIFY_FAILED" in details or "hostname verification" in details.lower():
        return StoreError(
            Reason.STORE_UNAVAILABLE,
            f"The service does not trust the certificate of {name}. Set ca under [etcd] to the CA "
            "that signed it, and check that it names that host and has not expired.",
        )
    if any(
        text in details for text in ("permission denied", "authentication failed", *_STALE_TOKEN)
    ):
        return AccessDeniedError(
            Reason.STORE_UNAVAILABLE,
            f"The service is not admitted by {name} ({details}). Check user and password_file "
            "under [etcd], and that this user may read and write the whole prefix.",
        )
    # gRPC's message about a socket of ours would only hide the cause.
    suffix = "" if name == _EMBEDDED and error.code() in _NO_ANSWER else f" ({details})"
    return StoreError(
        Reason.STORE_UNAVAILABLE,
        f"The service has no answer from {name}{suffix}. {why_silent()}",
    )
