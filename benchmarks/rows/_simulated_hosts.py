"""Plays agents whose nodes have no processes. They send what real ones do, and as often.

python -m benchmarks.rows._simulated_hosts HOSTS CPUS
"""

import asyncio
import itertools
import os
import sys

import grpc

from watchbill._shared import features
from watchbill._shared.outbox import Outbox
from watchbill._transport.channels import OPTIONS
from watchbill.runner.v1 import agent_pb2 as pb
from watchbill.runner.v1 import runner_pb2
from watchbill.runner.v1.agent_pb2_grpc import AgentServiceStub

_PROBE_EVERY = 4
_FEATURES = sorted(features.declared(runner_pb2.DESCRIPTOR))


class Host:
    def __init__(self, name: str, cpu: int) -> None:
        self._outbox: Outbox[pb.JoinRequest] = Outbox()
        self._numbers = itertools.count(1)
        self._runners: dict[int, tuple[pb.RunnerName, runner_pb2.Hello]] = {}
        """By channel."""
        offer = pb.Offer(cpu=cpu, memory_bytes=2**40)
        key = os.urandom(32).hex().encode()
        hello = pb.AgentHello(cluster="lab", name=name, key=key, boot_id=name, offer=offer)
        self._outbox.put(pb.JoinRequest(hello=hello))

    async def run(self, delay: float) -> None:
        await asyncio.gather(self._follow(), self._send_usage(delay))

    async def _follow(self) -> None:
        async def requests():
            while True:
                yield await self._outbox.take()

        with open(os.environ["WATCHBILL_CA"], "rb") as ca:
            credentials = grpc.ssl_channel_credentials(ca.read())
        options = [*OPTIONS, ("grpc.use_local_subchannel_pool", 1)]
        channel = grpc.aio.secure_channel(os.environ["WATCHBILL_SERVER"], credentials, options)
        metadata = [("authorization", f"Bearer {os.environ['WATCHBILL_TOKEN']}")]
        async for response in AgentServiceStub(channel).Join(requests(), metadata=metadata):
            for order in response.orders:
                assert order.action == pb.ACTION_START, order
                hello = runner_pb2.Hello(runner_id=os.urandom(16).hex(), features=_FEATURES)
                self._attach(order.runner, hello)
            for frame in response.frames:
                if frame.closed:
                    self._attach(*self._runners.pop(frame.channel))
                elif runner_pb2.AttachResponse.FromString(frame.message).HasField("assignment"):
                    self._start(frame.channel)
        raise ConnectionError("The service has ended the stream.")

    def _attach(self, name: pb.RunnerName, hello: runner_pb2.Hello) -> None:
        self._runners[channel := next(self._numbers)] = name, hello
        self._say(channel, name, hello=hello)

    def _start(self, channel: int) -> None:
        report = self._runners[channel][1].report
        report.incarnation, report.address, report.pid = 1, f"127.0.0.1:{20000 + channel}", 1
        report.phase, report.was_ready = runner_pb2.PHASE_READY, True
        self._say(channel, report=report)

    async def _send_usage(self, delay: float) -> None:
        await asyncio.sleep(delay)
        usage = runner_pb2.Usage(incarnation=1, memory_bytes=2**30, peak_memory_bytes=2**30)
        while True:
            usage.cpu_seconds += 1
            for channel in self._runners:
                self._say(channel, usage=usage)
            self._outbox.put(pb.JoinRequest())
            await asyncio.sleep(_PROBE_EVERY)

    def _say(self, channel: int, runner: pb.RunnerName | None = None, **content: object) -> None:
        message = runner_pb2.AttachRequest(**content).SerializeToString()
        frame = pb.Frame(channel=channel, runner=runner, message=message)
        self._outbox.put(pb.JoinRequest(frames=[frame]))


async def main(hosts: int, cpu: int) -> None:
    delays = [_PROBE_EVERY * number / hosts for number in range(hosts)]
    await asyncio.gather(*(Host(f"host{n}", cpu).run(delay) for n, delay in enumerate(delays)))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
