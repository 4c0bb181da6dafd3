"""Serves each agent's stream: gives its orders, stores its exits, and serves its runners."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator

from google.protobuf.message import DecodeError

from watchbill._shared.outbox import Outbox
from watchbill.runner.v1 import agent_pb2 as pb
from watchbill.runner.v1 import runner_pb2
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import pools
from watchbill_server.records.records_pb2 import HostRecord
from watchbill_server.runners.sessions import RunnerSessions
from watchbill_server.runners.stream import RunnerStream
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.store import Store
from watchbill_server.store.stream_owners import StreamRegistry, host_subject, is_latest
from watchbill_server.store.tables import Txn
from watchbill_server.util.tasks import first_of

log = logging.getLogger(__name__)

_TIMEOUT = 12.0
"""Seconds of silence that end a stream. An agent says something every 4."""

Messages = AsyncGenerator[pb.JoinRequest, None]
Send = Callable[[pb.JoinResponse], Awaitable[None]]


class AgentSessions:
    def __init__(
        self,
        store: Store,
        registry: StreamRegistry,
        runners: RunnerSessions,
        welcome: Callable[[str], pb.Welcome],
    ) -> None:
        """`welcome` is given the pool's name."""
        self._store, self._registry, self._runners = store, registry, runners
        self._welcome = welcome

    async def serve(
        self, hello: pb.AgentHello, node_id: str, messages: Messages, send: Send
    ) -> None:
        """Serves one stream until the agent hangs up, falls silent or has been removed."""
        store, state = self._store, self._store.state
        host = host_id(hello.cluster, hello.name)
        await store.sync()

        def join() -> Txn | None:
            if pools.was_removed(state, hello) or is_latest(state, host_subject(host), hold):
                return None
            return pools.join(state, hello, node_id, time.time()).include(hold)

        with self._registry.hold(host_subject(host)) as hold:
            await store.transact(join)
            if record := pools.own_record(state, hello):
                await store.transact_all(
                    lambda: pools.record_unrecorded(state, record, hello.runners, time.time())
                )
                await send(pb.JoinResponse(welcome=self._welcome(hello.cluster)))
                log.info("The host %s is connected.", host)
                stream = _AgentStream(store, self._runners, record, hold)
                if not await stream.run(hello, messages, send):
                    return
        await send(pb.JoinResponse(removed=True))


class _AgentStream:
    def __init__(self, store: Store, runners: RunnerSessions, host: HostRecord, hold: Txn) -> None:
        self._store, self._state, self._runners = store, store.state, runners
        self._host, self._id, self._hold = host, host_id(host.cluster, host.name), hold
        self._outbox: Outbox[pb.JoinResponse] = Outbox()
        self._changes = store.state.notifier.subscribe()
        self._heard_at = time.monotonic()
        self._channels: dict[int, tuple[RunnerStream, asyncio.Task[None]]] = {}
        self._orders: dict[str, dict[int, pb.Action.ValueType]] = {}
        """By tag and rank: what the agent was last told of each runner that it may have."""
        self._exits: dict[str, dict[int, pb.Exit]] = {}
        """Those that are yet to be stored."""

    async def run(self, hello: pb.AgentHello, messages: Messages, send: Send) -> bool:
        """Returns whether the stream ends because the host has been removed."""
        for one in hello.runners:
            self._orders.setdefault(one.tag, {})[one.rank] = pb.ACTION_UNSPECIFIED
        try:
            with self._changes:
                await first_of(self._read(messages), self._write(send), self._until_removed())
        finally:
            tasks = [task for _, task in self._channels.values()]
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        return self._is_removed()

    def _is_removed(self) -> bool:
        stored = self._state.hosts.get(self._id)
        return stored is None or stored.key_sha256 != self._host.key_sha256

    async def _write(self, send: Send) -> None:
        while True:
            await send(await self._outbox.take())

    async def _read(self, messages: Messages) -> None:
        async with contextlib.aclosing(messages):
            async for message in messages:
                self._heard_at = time.monotonic()
                for frame in message.frames:
                    self._on_frame(frame)
                for told in message.exits:
                    if told.runner.rank in self._orders.get(told.runner.tag, ()):
                        self._exits.setdefault(told.runner.tag, {})[told.runner.rank] = told
                        self._changes.mark(told.runner.tag)

    async def _until_removed(self) -> None:
        state, subject, servers = self._state, host_subject(self._id), list[str]()
        for topic in (
            state.replicas,
            state.hosts.topic(self._id),
            state.placements.topic(self._id),
            state.holders_by_subject.topic(subject),
        ):
            self._changes.add(topic)
        # Its own runners come first, so that it knows which must end before it starts any.
        tags: Iterable[str] = [*self._orders, *state.placements[self._id].tags]
        while not self._is_removed():
            if not is_latest(state, subject, self._hold):
                raise ServiceError(Reason.SESSION_MOVED, "The host has opened a newer stream.")
            if (left := self._heard_at + _TIMEOUT - time.monotonic()) < 0:
                raise ServiceError(Reason.RUNNER_UNREACHABLE, "The agent was silent for too long.")
            if servers != (servers := state.replica_addresses()):
                self._outbox.put(pb.JoinResponse(servers=runner_pb2.Servers(addresses=servers)))
            for tag in tags:
                for order in self._orders_for(tag):
                    self._outbox.put(pb.JoinResponse(orders=[order]))
            if self._exits:
                await self._store_exits()
            tags = await self._changes.next(timeout=left)

    async def _store_exits(self) -> None:
        exits, self._exits = self._exits, {}

        def decide() -> Iterator[Txn]:
            for tag, by_rank in exits.items():
                yield pools.after_exits(self._state, tag, self._host, by_rank)

        await self._store.transact_all(decide)

    def _orders_for(self, tag: str) -> Iterator[pb.Order]:
        """Yields the orders for one job that differ from the last."""
        before, now = self._orders.pop(tag, {}), {}
        for rank in pools.ranks_on(self._state, tag, self._host):
            action = now[rank.rank] = pools.action_for(self._state, tag, rank.rank)
            last = before.get(rank.rank)
            if action != last and (last, action) != (pb.ACTION_START, pb.ACTION_KEEP):
                name = pb.RunnerName(tag=tag, rank=rank.rank)
                order = pb.Order(runner=name, action=action, gpus=rank.gpus)
                if action == pb.ACTION_STOP and (grace := pools.stop_grace(self._state, tag)):
                    order.stop_grace.FromMilliseconds(int(grace * 1000))
                yield order
        for gone in before.keys() - now.keys():
            yield pb.Order(runner=pb.RunnerName(tag=tag, rank=gone), action=pb.ACTION_FORGET)
        if now:
            self._orders[tag] = now

    def _on_frame(self, frame: pb.Frame) -> None:
        try:
            message = runner_pb2.AttachRequest.FromString(frame.message)
        except DecodeError:
            raise ServiceError(Reason.INVALID_ARGUMENT, "frames: one is damaged.") from None
        if channel := self._channels.get(frame.channel):
            stream, task = channel
            task.cancel() if frame.closed else stream.receive(message)
        elif message.HasField("hello"):
            self._open(frame.channel, frame.runner, message.hello)

    def _open(self, number: int, name: pb.RunnerName, told: runner_pb2.Hello) -> None:
        def send(response: runner_pb2.AttachResponse) -> None:
            frame = pb.Frame(channel=number, message=response.SerializeToString())
            self._outbox.put(pb.JoinResponse(frames=[frame]))

        def close(task: asyncio.Task[None] | None = None) -> None:
            self._channels.pop(number, None)
            self._outbox.put(pb.JoinResponse(frames=[pb.Frame(channel=number, closed=True)]))
            error = task and not task.cancelled() and task.exception()
            if isinstance(error, Exception) and not isinstance(error, ServiceError):
                log.error("Serving a runner of %s failed", self._id, exc_info=error)

        # A host is told of no node but its own.
        is_ours = name.rank in self._orders.get(name.tag, ()) and told.runner_id.isalnum()
        if not is_ours or len(self._channels) > 2 * sum(map(len, self._orders.values())):
            close()
            return
        told.runner_id, told.rank = told.runner_id[:64], name.rank
        told.job_id, told.host = pools.job_id_of(name.tag), self._host.name
        stream = RunnerStream(name.tag, told, self._state.notifier.subscribe(), send)
        task = asyncio.create_task(self._runners.until_dismissed(stream))
        task.add_done_callback(close)
        self._channels[number] = stream, task
