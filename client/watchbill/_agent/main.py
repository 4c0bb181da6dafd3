"""Runs an agent: keeps one stream open to some replica, until it is signalled or removed."""

import asyncio
import contextlib
import dataclasses
import logging
import random
import signal
import time
from collections.abc import Callable
from typing import Any

import grpc

from watchbill._agent import runners
from watchbill._agent.folder import HostFolder
from watchbill._agent.relay import Relay
from watchbill._errors import UnavailableError, WatchbillError
from watchbill._shared.addresses import Address, own_host_towards, parse_address
from watchbill._shared.backoff import Backoff
from watchbill._shared.outbox import Outbox
from watchbill._shared.tasks import first_of
from watchbill._transport import grpc_errors
from watchbill._transport.channels import OPTIONS
from watchbill._transport.settings import Choices, Settings, load_settings
from watchbill.runner.agent_connection import socket_path
from watchbill.runner.v1 import agent_pb2 as pb
from watchbill.runner.v1.agent_pb2_grpc import AgentServiceStub

log = logging.getLogger("watchbill.agent")

_FIRST_ANSWER_SECONDS = 20.0
_FIRST_JOIN_SECONDS = 3.0
_TAKEOVER_SECONDS = 20.0
"""Longer than the service takes to notice that the host's last agent is gone."""
_IDLE_ALONE_SECONDS = 600.0
"""How long the job of a pool's own host is kept with no node and no service."""


class Agent:
    def __init__(
        self,
        choices: Choices,
        hello: pb.AgentHello,
        folder: HostFolder,
        on_up: Callable[[], None],
        *,
        is_node: bool = False,
    ) -> None:
        """`on_up` is called once the agent has joined, or has resolved to keep trying.

        One that `is_node` was requested by its pool, and its runners end with it.
        """
        self._is_node, self._is_ending = is_node, False
        self._used_at = time.monotonic()
        self._choices, self._hello, self._folder, self._on_up = choices, hello, folder, on_up
        self._runners = runners.Runners(folder)
        self._relay: Relay | None = None
        self._replicas: list[Address] = []
        self._problem = ""

    async def run(self) -> None:
        """Raises WatchbillError if a host with no nodes cannot join."""
        signalled, loop = asyncio.Event(), asyncio.get_running_loop()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                loop.add_signal_handler(number, signalled.set)
        with socket_path(str(self._folder.path)) as path:
            listener = await asyncio.start_unix_server(self._on_runner, path, backlog=4096)
            with contextlib.closing(listener):
                await first_of(self._runners.run(), self._until_removed(), self._until(signalled))
        if count := self._runners.running:
            log.info("Its nodes (%d) go on running. Join again to keep them.", count)

    async def _until(self, signalled: asyncio.Event) -> None:
        await signalled.wait()
        if self._is_node:
            self._is_ending = True
            await self._runners.stop_all()

    def _report(self, outbox: Outbox[pb.JoinRequest], exit_: pb.Exit) -> None:
        # Only the scheduler knows why the job ends, and the service gives the nodes that reason.
        if not self._is_ending:
            outbox.put(pb.JoinRequest(exits=[exit_]))

    async def _on_runner(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError):
            if self._relay:
                await self._relay.serve(reader, writer)

    async def _until_removed(self) -> None:
        await self._reconnect_until_removed()
        log.info("The host has been removed from the pool %s.", self._hello.cluster)
        for runner in list(self._runners.by_name.values()):
            self._runners.obey(pb.Order(runner=runner.id, action=pb.ACTION_FORGET))
        while self._runners.running:
            await asyncio.sleep(0.1)

    async def _reconnect_until_removed(self) -> None:
        backoff, began = Backoff(0.05, 1.0), time.monotonic()
        failed_at: dict[Address, float] = {}
        while True:
            tried_at = time.monotonic()
            try:
                # Read afresh, since a service may have moved, or a token been replaced.
                settings = load_settings(self._choices)
                known = dict.fromkeys([*settings.servers, *self._replicas, *self._moved_to()])
                server = min(known, key=lambda one: failed_at.get(one, 0))
                failed_at[server] = tried_at
                await self._follow(server, settings)
                return
            except WatchbillError as error:
                is_last = not failed_at or known.keys() <= failed_at.keys()
                self._on_failure(error, time.monotonic() - began if is_last else 0)
            if time.monotonic() > tried_at + 1:
                backoff.reset()
            await asyncio.sleep(backoff.fail() * random.uniform(0.5, 1))

    def _moved_to(self) -> tuple[Address, ...]:
        """Returns where the state folder says the service is. A node's variable never changes."""
        with contextlib.suppress(WatchbillError):
            if self._is_node and self._hello.epoch:
                return load_settings(dataclasses.replace(self._choices, servers=None)).servers
        return ()

    def _on_failure(self, error: WatchbillError, seconds: float) -> None:
        if self._runners.running or not self._problem:
            self._used_at = time.monotonic()
        if not (self._hello.epoch or self._runners.running):
            patience = _TAKEOVER_SECONDS if error.reason == "HOST_IN_USE" else _FIRST_JOIN_SECONDS
            # During an upgrade, another replica may know pools.
            may_pass = isinstance(error, UnavailableError) or error.reason == "UNIMPLEMENTED"
            if not may_pass or seconds > patience:
                raise error
            return
        if self._is_node and time.monotonic() > self._used_at + _IDLE_ALONE_SECONDS:
            raise error
        if self._problem != error.reason:
            self._problem = error.reason
            log.warning("Not in touch with the service, and trying again: %s", error)
        self._on_up()

    async def _follow(self, server: Address, settings: Settings) -> None:
        """Serves one stream. Returns if the host has been removed, and raises otherwise."""
        outbox: Outbox[pb.JoinRequest] = Outbox()
        del self._hello.runners[:]
        self._hello.runners.extend(one.id for one in self._runners.by_name.values())
        outbox.put(pb.JoinRequest(hello=self._hello))
        self._runners.on_exit = lambda exit_: self._report(outbox, exit_)
        relay = Relay(self._runners, str(server), outbox)
        async with _channel(server, settings) as channel:
            metadata = [("authorization", f"Bearer {settings.token}")] if settings.token else []
            call = AgentServiceStub(channel).Join(metadata=tuple(metadata))  # type: ignore[call-arg]
            try:
                first = await asyncio.wait_for(_greet(call, outbox), _FIRST_ANSWER_SECONDS)
                if not first.removed:
                    self._on_welcome(first.welcome, server, settings)
                    self._relay = relay
                    await first_of(
                        self._read(call, first, relay), _write(call, outbox), relay.probe_forever()
                    )
            except asyncio.TimeoutError:
                raise grpc_errors.no_answer(server) from None
            except grpc.aio.AioRpcError as error:
                raise grpc_errors.translate(error, server, settings) from None
            finally:
                self._relay = None
                self._runners.deferred.clear()
                relay.close()

    def _on_welcome(self, welcome: pb.Welcome, server: Address, settings: Settings) -> None:
        welcome.ticket.servers[:] = [str(self._folder.path)]
        welcome.ticket.ca, welcome.ticket.insecure = settings.ca or b"", settings.insecure
        welcome.ticket.has_scheduler = self._is_node  # The end of its job signals every process.
        own = Address(own_host_towards(server) or "", 0)
        if own.is_loopback and not (self._hello.epoch or self._is_node):
            log.warning(
                "Warning: its nodes get a loopback address, as that is what leads to %s. If nodes "
                "on other machines must reach them, set the queue's interface.",
                server,
            )
        self._runners.welcome, self._hello.epoch, self._problem = welcome, welcome.epoch, ""
        log.info("Joined the pool %s as %s, at %s.", self._hello.cluster, self._hello.name, server)
        self._on_up()

    async def _read(self, call: Any, response: pb.JoinResponse, relay: Relay) -> None:
        while not response.removed:
            if response.HasField("servers"):
                self._replicas = list(map(parse_address, response.servers.addresses))
            for frame in response.frames:
                relay.deliver(frame)
            for order in response.orders:
                if not self._is_ending:
                    self._runners.obey(order)
            response = await _next(call)


def _channel(server: Address, settings: Settings) -> grpc.aio.Channel:
    if settings.insecure:
        return grpc.aio.insecure_channel(f"dns:///{server}", OPTIONS)
    credentials = grpc.ssl_channel_credentials(settings.ca)
    return grpc.aio.secure_channel(f"dns:///{server}", credentials, OPTIONS)


async def _greet(call: Any, outbox: Outbox[pb.JoinRequest]) -> pb.JoinResponse:
    # Reading gives the cause of a write's failure.
    with contextlib.suppress(grpc.aio.BaseError, asyncio.InvalidStateError):
        await call.write(await outbox.take())
    return await _next(call)


async def _next(call: Any) -> pb.JoinResponse:
    if not isinstance(response := await call.read(), pb.JoinResponse):
        raise grpc_errors.stream_ended()
    return response


async def _write(call: Any, outbox: Outbox[pb.JoinRequest]) -> None:
    with contextlib.suppress(grpc.aio.BaseError, asyncio.InvalidStateError):
        while True:
            await call.write(await outbox.take())
    await asyncio.Future()
