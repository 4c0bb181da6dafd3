"""Every gRPC service of a replica, with the parts that stand behind them."""

import asyncio

import grpc

from watchbill.runner.v1 import runner_pb2
from watchbill.v1 import admin_pb2, app_pb2, cluster_pb2, event_pb2, node_set_pb2, resource_pb2
from watchbill_server.api import health
from watchbill_server.api.admin import AdminHandlers, Identity
from watchbill_server.api.apps import AppHandlers
from watchbill_server.api.calls import Calls
from watchbill_server.api.events import EventHandlers
from watchbill_server.api.members import MemberHandlers
from watchbill_server.api.node_sets import NodeSetHandlers
from watchbill_server.api.nodes import NodeHandlers
from watchbill_server.api.reflection import reflection_routes
from watchbill_server.api.relay import Relay
from watchbill_server.api.resources import ResourceHandlers
from watchbill_server.api.routing import route
from watchbill_server.api.runners import RunnerHandlers
from watchbill_server.api.watches import Watches
from watchbill_server.api.workers import WorkerHandlers
from watchbill_server.config import Settings
from watchbill_server.membership.sessions import Sessions
from watchbill_server.operations.nodes import NodeOperations
from watchbill_server.replica.listener import Security
from watchbill_server.runners.exec import Execs
from watchbill_server.runners.logs import Logs
from watchbill_server.runners.sessions import RunnerSessions
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.store.stream_owners import StreamRegistry
from watchbill_server.util.tasks import Start, running

_PUBLIC = [
    service
    for module in (cluster_pb2, app_pb2, node_set_pb2, resource_pb2, event_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
_NAMES = [service.full_name for service in _PUBLIC]
_RUNNER = runner_pb2.DESCRIPTOR.services_by_name["RunnerService"]


class Services:
    def __init__(
        self,
        store: Store,
        replica_lease: ReplicaLease,
        settings: Settings,
        identity: Identity,
        security: Security,
        feasibility: FeasibilityChecker,
        start: Start,
    ) -> None:
        self.calls = Calls(store, replica_lease, settings.limits, insecure=not security.credentials)
        self._sessions = Sessions(store, replica_lease)
        self._registry = StreamRegistry(store, replica_lease)
        self._health = health.HealthHandlers(
            _NAMES, replica_lease, store.state.notifier, settings.limits.streams
        )
        self.watches = watches = Watches(store, replica_lease)
        default_queue, relay = settings.default_queue.strip(), Relay(security.dial)
        operations = NodeOperations(store, feasibility, default_queue)
        runners = RunnerSessions(
            store, self._registry, start, replica_lease.id, settings.stop_grace
        )
        self.handlers = (
            MemberHandlers(store, self._sessions, watches),
            WorkerHandlers(store, operations, self._registry),
            NodeHandlers(store, watches, Logs(store, runners), relay),
            NodeSetHandlers(store, operations, Execs(store.state, runners), relay),
            ResourceHandlers(store, feasibility, relay, replica_lease.id, default_queue),
            AppHandlers(store, operations, feasibility, default_queue),
            EventHandlers(store, watches),
            AdminHandlers(store, watches, identity),
            RunnerHandlers(runners, replica_lease),
        )

    def attach_to(self, server: grpc.aio.Server) -> None:
        server.add_generic_rpc_handlers(
            [
                *(route(service, self.handlers, self.calls) for service in (*_PUBLIC, _RUNNER)),
                *reflection_routes([*_NAMES, health.SERVICE.full_name], self.calls),
                route(health.SERVICE, [self._health], self.calls),
            ]
        )

    async def run(self) -> None:
        async with running(self.calls.supervise(), self._sessions.tidy(), self._registry.tidy()):
            await asyncio.Future()

    def close(self) -> None:
        """Sends every caller to another replica."""
        self.calls.close()
