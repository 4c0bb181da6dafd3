"""Handles ResourceService's RPCs, which describe clusters, queues and hosts, and check requests."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import TypeVar

from google.protobuf.message import Message

from watchbill._shared.values import suggest
from watchbill.v1 import resource_pb2 as pb
from watchbill.v1.admin_pb2 import SCOPE_LAUNCH
from watchbill_server.api import paging, request_specs, validation
from watchbill_server.api.calls import Call
from watchbill_server.api.relay import Relay, may_relay
from watchbill_server.drivers import DriverError, Host
from watchbill_server.errors import Reason, ServiceError
from watchbill_server.model import grown_hosts, leadership, node_state, pools, queues
from watchbill_server.scheduling import new_requests, pool_admission, warm_slots
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.state import cluster_of
from watchbill_server.store.store import Store

ResponseT = TypeVar("ResponseT", bound=Message)


class ResourceHandlers:
    def __init__(
        self,
        store: Store,
        feasibility: FeasibilityChecker,
        relay: Relay,
        replica: str,
        default_queue: str,
    ) -> None:
        self._store = store
        self._state = store.state
        self._feasibility = feasibility
        self._relay = relay
        self._replica = replica
        self._default_queue = default_queue

    async def list_clusters(
        self, request: pb.ListClustersRequest, _: Call
    ) -> pb.ListClustersResponse:
        await self._store.sync()
        names = queues.listed_clusters(self._state)
        clusters, token = paging.page(request, names, str, self._cluster)
        return pb.ListClustersResponse(clusters=clusters, next_page_token=token)

    async def get_cluster(self, request: pb.GetClusterRequest, _: Call) -> pb.GetClusterResponse:
        return pb.GetClusterResponse(cluster=self._cluster(await self._named(request.cluster)))

    async def list_queues(self, request: pb.ListQueuesRequest, _: Call) -> pb.ListQueuesResponse:
        await self._store.sync()
        names = queues.listed_clusters(self._state)
        names = [await self._named(request.cluster)] if request.cluster else names
        every = [queue for name in names for queue in self._cluster(name).queues]
        shown, token = paging.page(request, every, lambda queue: queue.name, lambda queue: queue)
        return pb.ListQueuesResponse(queues=shown, next_page_token=token)

    async def get_queue(self, request: pb.GetQueueRequest, _: Call) -> pb.GetQueueResponse:
        await self._store.sync()
        name = queues.choose_queue(self._state, request.queue.strip(), self._default_queue)
        [queue] = [one for one in self._cluster(cluster_of(name)).queues if one.name == name]
        return pb.GetQueueResponse(queue=queue)

    async def list_hosts(self, request: pb.ListHostsRequest, call: Call) -> pb.ListHostsResponse:
        cluster = await self._named(request.cluster)
        if pools.is_pool(self._state, cluster):
            return _page_of_hosts(request, cluster, pool_admission.hosts_of(self._state, cluster))
        if answer := await self._from_leader(cluster, call, request, pb.ListHostsResponse):
            return answer
        try:
            capacity = await self._feasibility.capacity(cluster)
        except DriverError as error:
            raise ServiceError(
                Reason.SCHEDULER_FAILED,
                f"The hosts of {cluster} cannot be listed: {error}. "
                f"Run `watchbill doctor {cluster}` for the usual causes.",
            ) from None
        return _page_of_hosts(request, cluster, capacity.hosts)

    async def check_request(
        self, request: pb.CheckRequestRequest, call: Call
    ) -> pb.CheckRequestResponse:
        if request.together:
            spec = request_specs.checked_set_spec(request, call.caller)
        elif request.HasField("per_host"):
            raise validation.invalid("per_host", "only a node set has it; set together too")
        else:
            spec = request_specs.checked_spec(request.workers, call.caller)
            request_specs.require_scope(request, call.caller)
        await self._store.sync()
        draft = new_requests.resolve(self._state, spec, "draft", self._default_queue)
        draft = grown_hosts.unpacked(self._state, draft)
        # Another replica may have another default queue.
        request.workers.queue = draft.template.queue
        queue = draft.template.queue
        if answer := await self._from_leader(queue, call, request, pb.CheckRequestResponse):
            return answer
        answer = await self._feasibility.check(draft, coerce=request.coerce)
        answer.template.CopyFrom(request_specs.shown_template(answer.template, call.caller))
        if call.caller.scope < SCOPE_LAUNCH:
            # It holds the queue's shell lines, which may hold the site's secrets.
            answer.ClearField("script")
        return answer

    async def _named(self, text: str) -> str:
        name = validation.name("cluster", text)
        await self._store.sync()
        if name not in (known := queues.usable_clusters(self._state)):
            message = f"There is no cluster {name!r}; {suggest(name, known)}"
            if leadership.has_work(self._state, name):
                message = leadership.explain(self._state, name)
            raise ServiceError(Reason.CLUSTER_NOT_FOUND, message)
        return name

    async def _from_leader(
        self, place: str, call: Call, request: Message, response_type: type[ResponseT]
    ) -> ResponseT | None:
        """Forwards a request to the cluster's leader. Returns None if this replica is to serve."""
        cluster = cluster_of(place)
        unavailable = ServiceError(
            Reason.DRIVER_UNAVAILABLE,
            f"No replica that drives the cluster {cluster} can be reached. Try again shortly.",
        )
        holder = self._state.leaders.get(leadership.cluster_role(cluster))
        peer = holder and self._state.replicas.get(holder.replica)
        if peer and peer.replica.id != self._replica and may_relay(call):
            answers = self._relay.forward(
                call, peer.replica.address, request, response_type, unavailable
            )
            [answer] = [answer async for answer in answers]
            return answer
        if not self._feasibility.knows(place):
            raise unavailable
        return None

    def _cluster(self, name: str) -> pb.Cluster:
        state, record = self._state, self._state.clusters[name]
        default = ""
        with contextlib.suppress(ServiceError):
            default = queues.choose_queue(state, "", self._default_queue)
        cluster = pb.Cluster(
            name=name,
            id=record.id,
            driver=record.driver,
            connection_parameters=record.parameters,
            simulated=record.simulated,
            warnings=record.warnings,
        )
        for short_name, queue in sorted(record.queues.items()):
            full_name = f"{name}/{short_name}"
            amounts = {"max": queue.per_node, "total": queue.total, "used": state.usage[full_name]}
            shown = cluster.queues.add(
                name=full_name,
                is_default=full_name == default,
                pending_nodes=len(state.waiting_nodes[full_name, node_state.PENDING]),
                parameters=queue.parameters,
                warm=queue.warm.count,
                warm_slots=len(warm_slots.ready_in(state, full_name)),
                **{
                    f"{prefix}_{field.name}": value
                    for prefix, group in amounts.items()
                    for field, value in group.ListFields()
                },
            )
            if queue.max_walltime:
                shown.max_walltime.FromMilliseconds(int(queue.max_walltime * 1000))
            if queue.default_walltime:
                shown.default_walltime.FromMilliseconds(int(queue.default_walltime * 1000))
        return cluster


def _page_of_hosts(
    request: pb.ListHostsRequest, cluster: str, hosts: Sequence[Host]
) -> pb.ListHostsResponse:
    shown, token = paging.page(
        request, hosts, lambda one: one.name, lambda one: _host(cluster, one)
    )
    return pb.ListHostsResponse(hosts=shown, next_page_token=token)


def _host(cluster: str, host: Host) -> pb.Host:
    fields = dataclasses.asdict(host)
    del fields["gpu_types"]
    fields["queues"] = [f"{cluster}/{queue}" for queue in host.queues]
    return pb.Host(cluster=cluster, **fields)
