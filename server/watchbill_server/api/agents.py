"""Handles the stream that each agent opens, and the RPCs that drain and remove hosts."""

from watchbill.runner.v1 import agent_pb2
from watchbill.v1 import resource_pb2 as pb
from watchbill_server import limits
from watchbill_server.api import validation
from watchbill_server.api.calls import Call
from watchbill_server.model import leadership, pools
from watchbill_server.runners.agents import AgentSessions
from watchbill_server.store.indexes.placements import host_id
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store

_HostRequest = pb.DrainHostRequest | pb.ResumeHostRequest | pb.RemoveHostRequest
_SHORTEST_KEY = 16
_MOST_CPUS = 10**6


class AgentHandlers:
    def __init__(self, store: Store, agents: AgentSessions, replica_lease: ReplicaLease) -> None:
        self._store, self._agents, self._replica_lease = store, agents, replica_lease

    async def join(self, call: Call) -> None:
        self._replica_lease.require_healthy()
        messages = call.messages()
        hello: agent_pb2.AgentHello = (await anext(messages, agent_pb2.JoinRequest())).hello
        if not pools.is_own_host(self._store.state, hello, call.caller.node_id):
            call.caller.require_host(hello.cluster)
        hello.cluster = validation.name("cluster", hello.cluster)
        hello.name = validation.name("name", hello.name)
        validation.identifier("boot_id", hello.boot_id)
        if len(hello.key) < _SHORTEST_KEY:
            raise validation.invalid("key", "it is damaged; remove the host and its file `key`")
        _check_offer(hello.offer)
        await self._agents.serve(hello, call.caller.node_id, messages, call.send)

    async def drain_host(self, request: pb.DrainHostRequest, call: Call) -> pb.DrainHostResponse:
        await self._update(request, call, draining=True)
        return pb.DrainHostResponse()

    async def resume_host(self, request: pb.ResumeHostRequest, call: Call) -> pb.ResumeHostResponse:
        await self._update(request, call, draining=False)
        return pb.ResumeHostResponse()

    async def remove_host(self, request: pb.RemoveHostRequest, call: Call) -> pb.RemoveHostResponse:
        await self._update(request, call, removing=True)
        return pb.RemoveHostResponse()

    async def _update(self, request: _HostRequest, call: Call, **flags: bool) -> None:
        call.caller.require_all_apps("A host")
        cluster = validation.name("cluster", request.cluster)
        name = validation.name("name", request.name)
        state, host = self._store.state, host_id(cluster, name)
        await self._store.sync()
        pools.update_host(state, cluster, name)
        if "removing" in flags and state.placements[host].tags:
            leadership.require_leader(state, cluster, "The host was not removed.")
        created = state.hosts.rows[host].created

        def is_gone() -> bool:
            return host not in state.hosts.rows or state.hosts.rows[host].created != created

        await self._store.transact(
            lambda: None if is_gone() else pools.update_host(state, cluster, name, **flags)
        )


def _check_offer(offer: agent_pb2.Offer) -> None:
    if not 0 < offer.cpu <= _MOST_CPUS:
        raise validation.invalid("cpu", f"offer more than 0, and at most {_MOST_CPUS}")
    if offer.memory_bytes <= 0:
        raise validation.invalid("memory", "offer more than 0")
    if len(set(offer.gpus)) < len(offer.gpus):
        raise validation.invalid("gpus", "one is listed twice")
    validation.within("offer", offer.ByteSize(), limits.OFFER_BYTES, "bytes")
