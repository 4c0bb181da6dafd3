"""Adds what running nodes use to an answer. The figures are in no record, so none costs a write."""

import asyncio
import contextlib
from collections.abc import Sequence

from watchbill.v1 import cluster_pb2 as pb
from watchbill.v1.node_pb2 import Node
from watchbill_server.api.calls import Call
from watchbill_server.api.relay import Relay, may_relay
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.runners.sessions import RunnerSessions
from watchbill_server.runners.stream import RunnerStream
from watchbill_server.store.state import State, has_ended

_MOST_ASKED = 50
"""With more runners than this, their answers to the last probe are used, and none is asked."""
_RUNNER_SECONDS = 1.0
_REPLICA_SECONDS = 3.0
_FIELDS = ("cpu_seconds", "peak_memory_bytes", "used_memory_bytes", "measured_at")


class LiveUsage:
    def __init__(self, state: State, runners: RunnerSessions, relay: Relay) -> None:
        self._state, self._runners, self._relay = state, runners, relay

    async def add_to(
        self, nodes: Sequence[Node], request: pb.GetNodeRequest | pb.ListNodesRequest, call: Call
    ) -> None:
        """Fills in the nodes that answer `request`. One whose runner is out of reach has none."""
        running = {node.id: node for node in nodes if node.pid and not has_ended(node)}
        streams = {one: stream for one in running if (stream := self._runners.streams.get(one))}
        records = filter(None, map(self._state.nodes.get, running.keys() - streams.keys()))
        replicas = set(map(self._runners.holder_elsewhere, records)) if may_relay(call) else ()
        await asyncio.gather(
            *map(_ask, streams.values() if len(streams) <= _MOST_ASKED else ()),
            *(self._from_replica(one, running, request, call) for one in replicas if one),
        )
        for node_id, stream in streams.items():
            node, usage = running[node_id], stream.usage
            # Meanwhile a pool's job may have gone on to another node.
            if usage.incarnation == node.incarnation and stream.report.node_id in ("", node_id):
                node.cpu_seconds, node.used_memory_bytes = usage.cpu_seconds, usage.memory_bytes
                node.peak_memory_bytes = usage.peak_memory_bytes
                node.measured_at.FromMilliseconds(int(stream.measured_at * 1000))

    async def _from_replica(
        self,
        replica: str,
        running: dict[str, Node],
        request: pb.GetNodeRequest | pb.ListNodesRequest,
        call: Call,
    ) -> None:
        """Repeats the call on another replica, which fills in the nodes whose runners it holds."""
        gone = ServiceError(Reason.RUNNER_UNREACHABLE, "")

        async def theirs() -> list[Node]:
            if isinstance(request, pb.GetNodeRequest):
                ones = self._relay.forward(call, replica, request, pb.GetNodeResponse, gone)
                return [answer.node async for answer in ones]
            pages = self._relay.forward(call, replica, request, pb.ListNodesResponse, gone)
            return [node async for page in pages for node in page.nodes]

        with contextlib.suppress(ServiceError, asyncio.TimeoutError):
            for their in await asyncio.wait_for(theirs(), _REPLICA_SECONDS):
                node = running.get(their.id)
                if node and node.incarnation == their.incarnation and their.HasField("measured_at"):
                    node.MergeFrom(Node(**{name: getattr(their, name) for name in _FIELDS}))


async def _ask(stream: RunnerStream) -> None:
    with contextlib.suppress(asyncio.TimeoutError):
        if stream.has_usage:
            await asyncio.wait_for(stream.read_usage(), _RUNNER_SECONDS)
