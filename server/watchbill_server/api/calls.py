"""Wraps each gRPC call, and holds every credential's calls to its rate and stream limits."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import grpc
from aiolimiter import AsyncLimiter
from google.protobuf.message import DecodeError, Message

from watchbill_server.access.credentials import ANYONE, Caller, identify
from watchbill_server.config import LimitSettings
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.limits import BURST_SECONDS, FIRST_MESSAGE_SECONDS
from watchbill_server.store import feature_gates
from watchbill_server.store.replica_lease import ReplicaLease, disconnected_error
from watchbill_server.store.store import Store
from watchbill_server.util.tasks import running

_STALE_NOTICE_SECONDS = 0.5
_CATCH_UP_SECONDS = 0.25


class Call:
    """One call in progress: its caller, and its stream of messages in each direction."""

    def __init__(
        self,
        context: "grpc.aio.ServicerContext[bytes, bytes]",
        path: str,
        request_type: type[Message],
        check: Callable[[Message], None] | None = None,
    ) -> None:
        """`check` is given each message that the caller sends, and raises to refuse it."""
        self.context = context
        self.path = path
        scheme, _, token = str(self.headers.get("authorization", "")).strip().partition(" ")
        self.token = token.strip() if scheme.lower() == "bearer" else ""
        self.caller = Caller("nobody")
        self.ended_by: ServiceError | None = None
        self._request_type = request_type
        self._check = check
        self._task = asyncio.current_task()
        self._writing = asyncio.Lock()
        self._last_write: asyncio.Task[None] | None = None

    @property
    def headers(self) -> dict[str, str | bytes]:
        return dict(self.context.invocation_metadata() or ())

    def end(self, error: ServiceError) -> None:
        """Interrupts the handler, wherever it waits, and gives the caller this error."""
        if self._task and not self.ended_by:
            self.ended_by = error
            self._task.cancel()

    def finish(self) -> None:
        self._task = None

    def parse(self, data: bytes) -> Message:
        try:
            message = self._request_type.FromString(data)
        except DecodeError:
            raise ServiceError(
                Reason.INVALID_ARGUMENT,
                f"The message is not a {self._request_type.DESCRIPTOR.full_name}. "
                "Generate the client from this service's protos.",
            ) from None
        if self._check:
            self._check(message)
        return message

    async def messages(self) -> AsyncGenerator[Any, None]:
        """Yields the caller's messages. The first must come promptly: an idle stream counts too."""
        data = await self._read_first()
        while isinstance(data, bytes):
            yield self.parse(data)
            data = await self.context.read()

    async def _read_first(self) -> object:
        silent = ServiceError(
            Reason.INVALID_ARGUMENT,
            f"The stream said nothing for {FIRST_MESSAGE_SECONDS} s. Start it with a message.",
        )
        timer = asyncio.get_running_loop().call_later(FIRST_MESSAGE_SECONDS, self.end, silent)
        try:
            return await self.context.read()
        finally:
            timer.cancel()

    async def send(self, message: Message) -> None:
        """Writes a message, waiting while the reader is behind. Does nothing on an ended call."""
        async with self._writing:
            await self.post(message.SerializeToString())
            await self.flush()

    async def post(self, data: bytes) -> None:
        """Starts a write, waiting only for the one before. For a call with a single sender."""
        await self.flush()
        self._last_write = asyncio.create_task(self._write(data))

    async def flush(self) -> None:
        """Waits for a write that was posted, or whose sender was interrupted.

        gRPC goes on with a cancelled write, and meanwhile refuses the next one or the status.
        """
        if self._last_write and not self._last_write.done():
            await asyncio.shield(self._last_write)

    async def _write(self, data: bytes) -> None:
        with contextlib.suppress(grpc.aio.InternalError, grpc.aio.BaseError):
            await self.context.write(data)
        self._last_write = None  # Thousands of idle streams would each keep a task.


@dataclass
class _Account:
    """One credential's rate limiter and open calls."""

    limiter: AsyncLimiter
    calls: set[Call] = field(default_factory=set)


class Calls:
    """Admits calls, and ends them when their token lapses or this replica cannot serve."""

    def __init__(
        self, store: Store, replica_lease: ReplicaLease, limits: LimitSettings, *, insecure: bool
    ) -> None:
        self._store = store
        self._replica_lease = replica_lease
        self._limits = limits
        self._insecure = insecure
        burst = limits.calls_per_second * BURST_SECONDS
        self._accounts = defaultdict[str, _Account](
            lambda: _Account(AsyncLimiter(burst, BURST_SECONDS))
        )
        self._unauthenticated = AsyncLimiter(
            limits.unauthenticated_calls_per_second * BURST_SECONDS, BURST_SECONDS
        )
        self._refusal: ServiceError | None = None
        self._open_count = 0
        self._closed_at = 0.0
        self.discover_queues: Callable[[], Awaitable[bool]] | None = None
        """Looks for new queues, and returns whether any cluster could have some."""

    def used_at(self) -> float:
        """Returns when a call was last open, monotonically. Runners' and agents' do not count."""
        return time.monotonic() if self._open_count else self._closed_at

    async def authenticate(self, call: Call, *, job: bool) -> None:
        """Sets `call.caller` from its token, or raises.

        A job needs its token even on an insecure service, or it could claim any rank.
        """
        if self._refusal:
            raise self._refusal.with_traceback(None)
        if not call.token and (job or not self._insecure):
            await self._count_unauthenticated()
            raise ServiceError(
                Reason.TOKEN_MISSING,
                "The call has no token. Send the header 'authorization: Bearer TOKEN', "
                "or set WATCHBILL_TOKEN. `watchbill serve` writes one to its client.json.",
            )
        try:
            call.caller = identify(self._store.state, call.token, time.time())
        except ServiceError:
            if self._insecure and not job:
                call.caller, call.token = ANYONE, ""
                return
            # Another replica may have made the token a moment ago.
            if self._unauthenticated.has_capacity():
                await self._count_unauthenticated()
                await self._store.sync()
                call.caller = identify(self._store.state, call.token, time.time())
                return
            # Over the limit etcd is not asked, but the cache's watch still brings such a token.
            if self._replica_lease.has_peers():
                await asyncio.sleep(_CATCH_UP_SECONDS)
            try:
                call.caller = identify(self._store.state, call.token, time.time())
            except ServiceError:
                raise self._too_many_unauthenticated() from None

    def check_features(self, request: Message) -> None:
        feature_gates.require_everywhere(self._store.state, request)

    @contextlib.asynccontextmanager
    async def open(self, call: Call) -> AsyncIterator[None]:
        """Counts the call against its credential's limits, or refuses it at once."""
        account = self._accounts[call.token]
        self._check_limits(account, call.caller)
        await account.limiter.acquire()
        account.calls.add(call)
        is_use = not call.path.startswith("/watchbill.runner.")
        self._open_count += is_use
        try:
            yield
        finally:
            account.calls.discard(call)
            if is_use:
                self._open_count -= 1
                self._closed_at = time.monotonic()

    def close(self) -> None:
        self._refusal = ServiceError(
            Reason.REPLICA_STOPPING, "This replica is stopping. Repeat the call on any replica."
        )
        self._end_all(self._refusal)

    async def supervise(self) -> None:
        state = self._store.state
        async with running(self._end_calls_when_disconnected()):
            with state.notifier.subscribe(state.tokens, state.host_tokens) as changes:
                while True:
                    await changes.next(timeout=0.5)
                    self._review_accounts()

    async def _count_unauthenticated(self) -> None:
        if not self._unauthenticated.has_capacity():
            raise self._too_many_unauthenticated()
        await self._unauthenticated.acquire()

    def _too_many_unauthenticated(self) -> ServiceError:
        return ServiceError(
            Reason.RATE_LIMITED,
            "The call has no valid token, and such calls are over the limit of "
            f"{self._limits.unauthenticated_calls_per_second} a second. Check WATCHBILL_TOKEN.",
        )

    def _check_limits(self, account: _Account, caller: Caller) -> None:
        if not account.limiter.has_capacity():
            rate = self._limits.calls_per_second
            raise ServiceError(
                Reason.RATE_LIMITED,
                f"Calls by {caller.name} are over the limit of {rate} a second. Slow down, "
                "watch instead of polling, or raise calls_per_second under [limits].",
            )
        if len(account.calls) >= self._limits.streams:
            raise ServiceError(
                Reason.TOO_MANY_STREAMS,
                f"Open streams and calls of {caller.name} are at the limit of "
                f"{self._limits.streams}. Close some, or raise streams under [limits].",
            )

    def _review_accounts(self) -> None:
        now = time.time()
        for token, account in list(self._accounts.items()):
            if not account.calls:
                if account.limiter.has_capacity(account.limiter.max_rate):
                    del self._accounts[token]
            elif token and not next(iter(account.calls)).caller.job_tag:
                try:
                    identify(self._store.state, token, now)
                except ServiceError as error:
                    for call in account.calls:
                        call.end(error)

    async def _end_calls_when_disconnected(self) -> None:
        """Ends all calls when the lease is lost, or etcd is away and there are other replicas."""
        replica_lease = self._replica_lease
        lease = replica_lease.lease
        with self._store.state.notifier.subscribe(replica_lease) as changes:
            while True:
                await changes.next()
                if not replica_lease.healthy and replica_lease.lease == lease:
                    await asyncio.sleep(_STALE_NOTICE_SECONDS)
                # Whatever was recorded for these streams has gone with the old lease.
                if replica_lease.lease != lease or (
                    not replica_lease.healthy and replica_lease.has_peers()
                ):
                    self._end_all(disconnected_error(self._store))
                lease = replica_lease.lease

    def _end_all(self, error: ServiceError) -> None:
        for account in self._accounts.values():
            for call in account.calls:
                call.end(error)
