"""Carries the runners' Attach streams over one Join stream, and notices a frozen runner."""

import asyncio
import itertools
import socket
import struct
from dataclasses import dataclass

from watchbill._agent import wire
from watchbill._agent.runners import Runners
from watchbill._shared.outbox import Outbox
from watchbill.runner.v1 import agent_pb2 as pb
from watchbill.runner.v1 import runner_pb2

_PROBE_EVERY = 4.0
_ANSWER_SECONDS = 0.25
_MOST_MISSED = 2
_PROBE = runner_pb2.AttachResponse(read_usage=runner_pb2.ReadUsage()).SerializeToString()


@dataclass
class _Channel:
    writer: asyncio.StreamWriter
    missed: int = 0
    """Probes since the runner last said anything."""


class Relay:
    """Lasts as long as one stream. Its end is the end of each runner's stream too."""

    def __init__(self, runners: Runners, server: str, outbox: Outbox[pb.JoinRequest]) -> None:
        self._runners, self._server, self._outbox = runners, server, outbox
        self._channels: dict[int, _Channel] = {}
        self._numbers = itertools.count(1)
        self._is_closed = False

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Passes on what one runner says, until either side hangs up."""
        peer = writer.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
        runner = await self._runners.with_pid(struct.unpack("3i", peer)[0])
        if runner is None:
            dismissal = runner_pb2.Dismissal(message="Its agent has no record of it.")
            wire.write(writer, self._server)
            wire.write(writer, runner_pb2.AttachResponse(dismissal=dismissal).SerializeToString())
        if runner is None or self._is_closed:
            return
        number, opening = next(self._numbers), [runner.id]
        channel = self._channels[number] = _Channel(writer)
        wire.write(writer, self._server)
        try:
            while message := await wire.read(reader):
                name = opening.pop() if opening else None
                said = runner_pb2.AttachRequest.FromString(message[0])
                channel.missed = 0
                frame = pb.Frame(channel=number, runner=name, message=message[0])
                answers_probe = said.HasField("usage") and not said.usage.id
                self._outbox.put(pb.JoinRequest(frames=[frame]), is_due=not answers_probe)
        finally:
            if self._channels.pop(number, None):
                self._outbox.put(pb.JoinRequest(frames=[pb.Frame(channel=number, closed=True)]))

    def deliver(self, frame: pb.Frame) -> None:
        if frame.closed and (channel := self._channels.pop(frame.channel, None)):
            channel.writer.close()
        elif channel := self._channels.get(frame.channel):
            wire.write(channel.writer, frame.message)

    async def probe_forever(self) -> None:
        """Asks each runner what it uses, and sends all the answers as the agent's own heartbeat."""
        while True:
            await asyncio.sleep(_PROBE_EVERY - _ANSWER_SECONDS)
            for channel in self._channels.values():
                channel.missed += 1
                if channel.missed > _MOST_MISSED:
                    channel.writer.transport.abort()
                wire.write(channel.writer, _PROBE)
            await asyncio.sleep(_ANSWER_SECONDS)
            self._outbox.put(pb.JoinRequest())

    def close(self) -> None:
        self._is_closed = True
        for channel in self._channels.values():
            channel.writer.transport.abort()
