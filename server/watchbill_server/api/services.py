"""Every gRPC service of a replica, with the parts that stand behind them."""

from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from watchbill.runner.v1 import runner_pb2
from watchbill.v1 import admin_pb2, app_pb2, cluster_pb2, node_set_pb2, resource_pb2
from watchbill_server.allocation.allocator import Allocator
from watchbill_server.allocation.commands import Commands
from watchbill_server.allocation.logs import Logs
from watchbill_server.allocation.runners import Runners
from watchbill_server.allocation.scout import Scout
from watchbill_server.api.admin import AdminHandlers, Identity
from watchbill_server.api.apps import AppHandlers
from watchbill_server.api.calls import Calls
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
from watchbill_server.listener import Security
from watchbill_server.membership.sessions import Sessions
from watchbill_server.store.holdings import Holdings
from watchbill_server.store.presence import Presence
from watchbill_server.store.store import Store
from watchbill_server.tasks import Tasks, running

_PUBLIC = [
    service
    for module in (cluster_pb2, app_pb2, node_set_pb2, resource_pb2, admin_pb2)
    for service in module.DESCRIPTOR.services_by_name.values()
]
_RUNNER = runner_pb2.DESCRIPTOR.services_by_name["RunnerService"]


class Services:
    def __init__(
        self,
        store: Store,
        presence: Presence,
        settings: Settings,
        identity: Identity,
        security: Security,
        scout: Scout,
        tasks: Tasks,
    ) -> None:
        self._store = store
        self._presence = presence
        self._calls = Calls(store, presence, settings.limits, insecure=not security.credentials)
        self._sessions = Sessions(store, presence)
        self._holdings = Holdings(store, presence)
        self._health: Any = health.aio.HealthServicer()
        watches = Watches(store, presence)
        default_queue, relay = settings.default_queue.strip(), Relay(security.dial)
        allocator = Allocator(store, scout, default_queue)
        runners = Runners(store, self._holdings, tasks, presence.id, settings.stop_grace)
        self._handlers = (
            MemberHandlers(store, self._sessions, watches),
            WorkerHandlers(store, allocator, self._holdings),
            NodeHandlers(store, watches, Logs(store, runners), relay),
            NodeSetHandlers(store, allocator, Commands(store.state, runners), relay),
            ResourceHandlers(store, scout, relay, presence.id, default_queue),
            AppHandlers(store, allocator, scout),
            AdminHandlers(store, watches, identity),
            RunnerHandlers(runners, presence),
        )

    async def attach_to(self, server: grpc.aio.Server) -> None:
        names = [service.full_name for service in _PUBLIC]
        server.add_generic_rpc_handlers(
            [
                *(route(service, self._handlers, self._calls) for service in (*_PUBLIC, _RUNNER)),
                *reflection_routes([*names, health.SERVICE_NAME], self._calls),
            ]
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        await self._report_health()

    async def run(self) -> None:
        async with running(self._calls.supervise(), self._sessions.tidy(), self._holdings.tidy()):
            with self._store.state.notices.subscribe(self._presence) as changes:
                while True:
                    await changes.next()
                    await self._report_health()

    def close(self) -> None:
        """Sends every caller to another replica."""
        self._calls.close()

    async def _report_health(self) -> None:
        states = health_pb2.HealthCheckResponse
        status = states.SERVING if self._presence.healthy else states.NOT_SERVING
        for name in ("", *(service.full_name for service in _PUBLIC)):
            await self._health.set(name, status)
