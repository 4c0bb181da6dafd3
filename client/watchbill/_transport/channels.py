"""Keeps a gRPC channel to each replica, and picks the next to try. For the background loop only."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor_pb2 import MethodDescriptorProto
from google.protobuf.message import Message

from watchbill._errors import ClosedError, FailedPreconditionError, UnavailableError, WatchbillError
from watchbill._shared import features as _features
from watchbill._shared.addresses import Address
from watchbill._transport.grpc_errors import translate
from watchbill._transport.settings import Choices, Settings, load_settings
from watchbill.v1.admin_pb2 import GetStatusRequest

OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    # Otherwise a new client would inherit another's backoff.
    ("grpc.use_local_subchannel_pool", 1),
    # A frozen replica is noticed within the sum of these two.
    ("grpc.keepalive_time_ms", 6000),
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # Despite its name, how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # An error's message may hold the end of a log.
    ("grpc.max_metadata_size", 2**17),
)
_PINGING_OPTIONS = {
    # A member that pings must notice a frozen replica, and move, before that one's lease ends.
    "grpc.keepalive_time_ms": 4000,
    # A replica that has been frozen for this long gives its members time to come back.
    "grpc.http2.ping_timeout_ms": 3500,
    "grpc.keepalive_timeout_ms": 3500,
    "grpc.http2.bdp_probe": 0,
}
_STATUS_SECONDS = 15.0
_CONNECTING = (grpc.ChannelConnectivity.IDLE, grpc.ChannelConnectivity.CONNECTING)


def closed_error() -> ClosedError:
    return ClosedError("the client is closed; make a new one")


class Channel:
    """Starts RPCs on one replica."""

    def __init__(self, server: Address, settings: Settings, *, pings: bool) -> None:
        self.server = server
        self.has_connected = False
        self.is_closed = False
        self._settings = settings
        self.user_count = 0
        self._calls: set[Any] = set()
        chosen = dict(OPTIONS) | (_PINGING_OPTIONS if pings else {})
        target, options = f"dns:///{server}", list[tuple[str, int | str]](chosen.items())
        if settings.tunnel:
            target = f"dns:///{settings.tunnel.local_ends.get(server, server)}"
            options.append(("grpc.ssl_target_name_override", str(server)))
        if settings.insecure:
            self._channel = grpc.aio.insecure_channel(target, options)
        else:
            credentials = grpc.ssl_channel_credentials(settings.ca)
            self._channel = grpc.aio.secure_channel(target, credentials, options)
        # gRPC has read what the package set on import. The program's children should not have it.
        if "GRPC_DNS_RESOLVER" not in os.environ:
            os.unsetenv("GRPC_DNS_RESOLVER")

    @contextlib.asynccontextmanager
    async def open(self, request: Message, timeout: float | None = None) -> AsyncIterator[Any]:
        """Starts the RPC that takes this request. Errors inside the block are translated."""
        call = None
        self.user_count += 1
        try:
            await self._connect()
            if used := _features.used(request):
                await self._require(used)
            call = self._start(request, timeout)
            self._calls.add(call)
            yield call
        except grpc.aio.AioRpcError as error:
            raise translate(error, self.server, self._settings) from None
        except (asyncio.CancelledError, grpc.aio.UsageError):
            # Closing a channel cancels its calls, which their callers did not ask for.
            if self.is_closed:
                raise closed_error() from None
            raise
        finally:
            self.user_count -= 1
            if call is not None:
                self._calls.discard(call)
                call.cancel()

    async def close(self) -> None:
        self.is_closed = True
        # Older grpcio cancels only the calls that some task is awaiting.
        for call in self._calls:
            call.cancel()
        await self._channel.close(None)

    async def _require(self, features: set[str]) -> None:
        """Raises unless every replica has these features. Release 0.1.0 would ignore them.

        Nothing is cached, since another release may have been started at the same address.
        """
        async with self.open(GetStatusRequest(), _STATUS_SECONDS) as call:
            status = await call
        if status.replica not in {replica.id for replica in status.replicas}:
            raise UnavailableError(
                f"the replica at {self.server} is rejoining etcd; try again",
                reason="STORE_UNAVAILABLE",
            )
        for replica in status.replicas:
            if problem := _features.too_old(replica, features):
                raise FailedPreconditionError(problem, reason="REPLICA_TOO_OLD")

    async def _connect(self) -> None:
        while (state := self._channel.get_state(try_to_connect=True)) in _CONNECTING:
            await self._channel.wait_for_state_change(state)
        # If connecting failed, the call fails at once and says why.
        self.has_connected |= state is grpc.ChannelConnectivity.READY

    def _start(self, request: Message, timeout: float | None) -> Any:
        method = _method_for(request)
        # Older protobuf tells only in this form which sides stream.
        shape = MethodDescriptorProto()
        method.CopyToProto(shape)
        sending = "stream" if shape.client_streaming else "unary"
        receiving = "stream" if shape.server_streaming else "unary"
        start = getattr(self._channel, f"{sending}_{receiving}")(
            f"/{method.containing_service.full_name}/{method.name}",
            type(request).SerializeToString,
            message_factory.GetMessageClass(method.output_type).FromString,
        )
        token = self._settings.token
        metadata = (("authorization", f"Bearer {token}"),) if token else ()
        if shape.client_streaming:
            return start(timeout=timeout, metadata=metadata)
        return start(request, timeout=timeout, metadata=metadata)


def _method_for(request: Message) -> Any:
    """Finds a request's RPC by the request's type, since each RPC has a type of its own."""
    name = request.DESCRIPTOR.name.removesuffix("Request")
    services: Any = request.DESCRIPTOR.file.services_by_name.values()
    return next(each.methods_by_name[name] for each in services if name in each.methods_by_name)


class Channels:
    """Holds a Channel for each replica, in the order in which to try them."""

    def __init__(self, choices: Choices, *, pings: bool = False) -> None:
        self.is_closed = False
        self.choices = choices
        self._pings = pings
        self._settings: Settings | None = None
        self._channels: list[Channel] = []
        self._retired: list[Channel] = []
        self._had_connected = False

    @property
    def count(self) -> int:
        return len(self._channels)

    @property
    def have_connected(self) -> bool:
        """Whether any replica was ever reached. Until then, no call can have had an effect."""
        channels = self._channels + self._retired
        return self._had_connected or any(channel.has_connected for channel in channels)

    def best(self) -> Channel:
        """Returns the channel whose last failure is longest ago."""
        if self.is_closed:
            raise closed_error()
        if self._settings is None:
            self._adopt(load_settings(self.choices))
        return self._channels[0]

    def for_pings(self) -> "Channels":
        """Returns new channels to the same replicas, for a member whose pings are its heartbeats.

        They must carry nothing else, since gRPC sends no ping while data arrives.
        """
        twin = Channels(self.choices, pings=True)
        twin.is_closed, twin._had_connected = self.is_closed, self.have_connected
        if settings := self._settings:
            twin._settings = settings
            twin._channels = [Channel(one.server, settings, pings=True) for one in self._channels]
        return twin

    def demote(self, channel: Channel) -> None:
        self._channels.sort(key=lambda other: other is channel)

    async def refresh(self) -> bool:
        """Reads the settings' files again. Returns whether they have changed."""
        await self._close_retired()
        try:
            settings = load_settings(self.choices)
        except WatchbillError:
            return False  # The files may be missing for a moment; what worked before still holds.
        if settings == self._settings or self.is_closed:
            return False
        # `connect` and `disconnect` must not move a running program to another service.
        if self._settings and _destination(settings) != _destination(self._settings):
            return False
        self._adopt(settings)
        return True

    async def rest(self) -> None:
        """Replaces idle channels with fresh ones, so that they stop reconnecting."""
        for index, channel in enumerate(self._channels):
            if self._settings and not channel.user_count and not self.is_closed:
                self._channels[index] = Channel(channel.server, self._settings, pings=self._pings)
                self._retired.append(channel)
        await self._close_retired()

    async def close(self) -> None:
        self.is_closed = True
        for channel in self._channels + self._retired:
            await channel.close()

    async def _close_retired(self) -> None:
        self._had_connected = self.have_connected
        while idle := next((each for each in self._retired if not each.user_count), None):
            self._retired.remove(idle)
            await idle.close()

    def _adopt(self, settings: Settings) -> None:
        self._retired += self._channels
        self._settings = settings
        self._channels = [
            Channel(server, settings, pings=self._pings) for server in settings.servers
        ]


def _destination(settings: Settings) -> str:
    return settings.tunnel.destination if settings.tunnel else ""
