"""Keeps a member registered, through whichever replica answers."""

import asyncio
import math
from collections.abc import Callable
from typing import Any

import grpc

from watchbill import _errors as errors
from watchbill._handles.base import Changes, Handle
from watchbill._results import MemberState
from watchbill._runtime.background import in_background, stop
from watchbill._shared.backoff import backoff_delay
from watchbill._transport.channels import Channel
from watchbill._transport.connection import Connection, check_size, log
from watchbill._transport.grpc_errors import no_answer, stream_ended
from watchbill._transport.retry import Retries
from watchbill.v1 import cluster_pb2, member_pb2

_LEAST_ANSWER_SECONDS = 2.0
_LONGEST_ANSWER_SECONDS = 15.0
_GOODBYE_SECONDS = 3.0
_MOST_STREAMS = 8


def state_number(state: MemberState) -> member_pb2.MemberState.ValueType:
    return member_pb2.MemberState.Value(f"MEMBER_STATE_{state.name}")


class _Stream:
    """Runs one Register call, which stays open, answered or not, until its task is cancelled."""

    def __init__(self, channel: Channel, join: cluster_pb2.RegisterRequest, changes: Changes):
        self.server = channel.server
        self.answer = cluster_pb2.RegisterResponse()
        self.unanswered = 0
        self._outbox: asyncio.Queue[cluster_pb2.RegisterRequest] = asyncio.Queue()
        self.send(join)
        self.task = asyncio.create_task(self._run(channel, join, changes))
        self.task.add_done_callback(changes.announce)

    def send(self, request: cluster_pb2.RegisterRequest) -> None:
        self.unanswered += 1
        self._outbox.put_nowait(request)

    async def _run(
        self, channel: Channel, join: cluster_pb2.RegisterRequest, changes: Changes
    ) -> errors.WatchbillError:
        try:
            async with channel.open(join) as call:
                writer = asyncio.create_task(self._write(call))
                try:
                    while (answer := await call.read()) is not grpc.aio.EOF:
                        self.answer = answer
                        self.unanswered -= 1
                        changes.announce()
                finally:
                    await stop(writer)
        except errors.WatchbillError as error:
            return error
        return stream_ended()

    async def _write(self, call: Any) -> None:
        # If a write fails, so does the read, which says why.
        while True:
            await call.write(await self._outbox.get())


class AsyncRegistration(Handle):
    """A member that stays registered until it is closed, displaced or its token ends."""

    def __init__(self, connection: Connection, join: cluster_pb2.Join, state: MemberState) -> None:
        super().__init__(connection)
        check_size(join)
        self._join = join
        self._wanted = state
        self._stored: MemberState | None = None
        self._interval = 0.0
        self._is_leaving = False
        self._streams: list[_Stream] = []
        self._changes = Changes()
        self._task: asyncio.Task[None] | None = None

    @property
    def address(self) -> str:
        """Where the member listens, as host:port."""
        return self._join.address

    @property
    def state(self) -> MemberState:
        """The state that the service last acknowledged."""
        return self._stored or self._wanted

    async def mark_ready(self) -> None:
        """Says that the member takes work. Returns once every replica would list it so."""
        await in_background(self._mark(MemberState.READY))

    async def mark_draining(self) -> None:
        """Says that the member is finishing its work, and should be sent no more."""
        await in_background(self._mark(MemberState.DRAINING))

    async def wait(self) -> None:
        """Returns once this is closed. Raises if it ends otherwise, as with DisplacedError."""
        await in_background(self._until(lambda: False))

    async def _open(self) -> None:
        self._task = asyncio.create_task(self._keep_registered())
        self._task.add_done_callback(self._changes.announce)
        await self._until(lambda: self._stored is not None)

    async def _close(self) -> None:
        if self._task:
            self._is_leaving = True
            self._changes.announce()
            if self._stored:
                await asyncio.wait([self._task], timeout=_GOODBYE_SECONDS)
            await stop(self._task)

    async def _mark(self, state: MemberState) -> None:
        self._require_open()
        self._wanted = state
        self._changes.announce()
        seconds = max(self._connection.outage_timeout, _LEAST_ANSWER_SECONDS)
        if not await self._until(lambda: self._stored is self._wanted, seconds):
            raise errors.UnavailableError(
                f"the service has not confirmed that {self.address} is {state}; check that it is "
                "running. It will be told as soon as it answers",
                reason="NO_ANSWER",
            )
        self._require_open()

    async def _until(self, condition: Callable[[], bool], seconds: float | None = None) -> bool:
        """Waits for the condition or the registration's end, and raises if that was an error."""
        task = self._task
        in_time = await self._changes.until(lambda: not task or task.done() or condition(), seconds)
        if task and task.done() and not task.cancelled():
            task.result()
        return in_time

    async def _keep_registered(self) -> None:
        connection = self._connection
        channels = connection.channels.for_pings() if self._join.pings else connection.channels
        retries = Retries(channels, connection.wait_for_service, connection.outage_timeout)
        try:
            while not (self._is_leaving and retries.backoff.failures):
                try:
                    await self._send_heartbeats(await self._attach(retries))
                    return
                except errors.WatchbillError as error:
                    if self._join.pings and error.reason == "SESSION_EXPIRED":
                        log.warning("%s is registering again: %s", self.address, error)
                    await retries.after(self._as_retryable(error))
        except errors.WatchbillError as error:
            if self._is_leaving:
                return
            if self._stored:
                log.warning("%s is no longer registered: %s", self.address, error)
            raise
        finally:
            await self._drop(self._streams)
            if self._join.pings:
                await channels.close()

    def _as_retryable(self, error: errors.WatchbillError) -> errors.WatchbillError:
        """Makes an error retryable once registered, unless the address or the token is lost."""
        is_final = isinstance(
            error,
            errors.DisplacedError | errors.AuthenticationError | errors.PermissionDeniedError,
        )
        if is_final or not self._stored:
            return error
        return errors.UnavailableError(str(error), reason=error.reason)

    async def _attach(self, retries: Retries) -> _Stream:
        """Opens a Register stream, and returns it once the service has acknowledged the join."""
        # A stream that breaks takes the member with it, and an unanswered join may yet be the one
        # that holds it. So earlier streams stay open until a newer one is acknowledged.
        await self._drop([each for each in self._streams if each.task.done()])
        if len(self._streams) >= _MOST_STREAMS:
            await self._drop(self._streams[1:2])
        state = self._wanted
        self._join.attempt += 1
        self._join.state = state_number(state)
        join = cluster_pb2.RegisterRequest(join=self._join)
        stream = _Stream(retries.channel(), join, self._changes)
        self._streams.append(stream)
        # Repeating a join sooner and sooner would swamp a service that is merely busy.
        first = self._answer_seconds if self._stored else math.inf
        seconds = backoff_delay(retries.backoff.failures + 1, first, _LONGEST_ANSWER_SECONDS)
        try:
            await self._answer(stream, seconds)
        except errors.WatchbillError as error:
            if error.reason == "SESSION_EXPIRED":
                self._join.session_id = ""
            raise
        retries.succeeded()
        retries.outage_timeout = math.inf
        self._join.session_id = stream.answer.session_id
        self._interval = stream.answer.heartbeat_interval.ToNanoseconds() / 1e9
        self._acknowledge(state)
        await self._drop(self._streams[:-1])
        return stream

    async def _send_heartbeats(self, stream: _Stream) -> None:
        """Sends changes of state, and heartbeats unless pings count. Returns after the goodbye."""
        while True:
            await self._changes.until(
                lambda: stream.task.done() or self._is_leaving or self._wanted is not self._stored,
                None if stream.answer.pings else self._interval,
            )
            state, is_leaving = self._wanted, self._is_leaving
            if is_leaving:
                stream.send(cluster_pb2.RegisterRequest(goodbye=cluster_pb2.Goodbye()))
            elif state is not self._stored:
                stream.send(cluster_pb2.RegisterRequest(state=state_number(state)))
            else:
                stream.send(cluster_pb2.RegisterRequest(heartbeat=cluster_pb2.Heartbeat()))
            await self._answer(stream, self._answer_seconds)
            if is_leaving:
                return
            self._acknowledge(state)

    @property
    def _answer_seconds(self) -> float:
        return max(self._interval, _LEAST_ANSWER_SECONDS)

    def _acknowledge(self, state: MemberState) -> None:
        self._stored = state
        self._changes.announce()

    async def _answer(self, stream: _Stream, seconds: float) -> None:
        await self._changes.until(lambda: stream.task.done() or not stream.unanswered, seconds)
        if stream.unanswered:
            raise stream.task.result() if stream.task.done() else no_answer(stream.server)

    async def _drop(self, streams: list[_Stream]) -> None:
        for stream in list(streams):
            self._streams.remove(stream)
            await stop(stream.task)
