"""Builds a replica's gRPC handlers, and holds the table of each RPC's scope and handler."""

import asyncio
import functools
from collections.abc import Mapping
from typing import Any

import grpc
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection_pb2

from watchbill.runner.v1 import agent_pb2, runner_pb2
from watchbill.v1 import admin_pb2
from watchbill_server.api.admin import AdminHandlers, Identity
from watchbill_server.api.agents import AgentHandlers
from watchbill_server.api.apps import AppHandlers
from watchbill_server.api.calls import Calls
from watchbill_server.api.events import EventHandlers
from watchbill_server.api.health import HealthHandlers
from watchbill_server.api.jobs import JobHandlers
from watchbill_server.api.listener import Security
from watchbill_server.api.members import MemberHandlers
from watchbill_server.api.node_sets import NodeSetHandlers
from watchbill_server.api.nodes import NodeHandlers
from watchbill_server.api.reflection import ReflectionHandlers
from watchbill_server.api.relay import Relay
from watchbill_server.api.resources import ResourceHandlers
from watchbill_server.api.routing import A_JOB, NO_CREDENTIAL, RpcTable, route
from watchbill_server.api.runners import RunnerHandlers
from watchbill_server.api.usage import LiveUsage
from watchbill_server.api.watches import Watches
from watchbill_server.api.workers import WorkerHandlers
from watchbill_server.api.xds import streams as xds_streams
from watchbill_server.config import Settings
from watchbill_server.drivers.log_folder import LogFolder
from watchbill_server.membership.connections import Connections
from watchbill_server.membership.sessions import Sessions
from watchbill_server.operations.nodes import NodeOperations
from watchbill_server.runners import tickets
from watchbill_server.runners.agents import AgentSessions
from watchbill_server.runners.exec import Execs
from watchbill_server.runners.logs import Logs
from watchbill_server.runners.sessions import RunnerSessions
from watchbill_server.scheduling.feasibility import FeasibilityChecker
from watchbill_server.store.feature_gates import PUBLIC_PROTOS
from watchbill_server.store.replica_lease import ReplicaLease
from watchbill_server.store.store import Store
from watchbill_server.store.stream_owners import StreamRegistry
from watchbill_server.util.tasks import Start, running

_PUBLIC = [service for file in PUBLIC_PROTOS for service in file.services_by_name.values()]
_NAMES = [service.full_name for service in _PUBLIC]
_RUNNER = runner_pb2.DESCRIPTOR.services_by_name["RunnerService"]
_AGENT = agent_pb2.DESCRIPTOR.services_by_name["AgentService"]
_HEALTH: Any = health_pb2.DESCRIPTOR.services_by_name["Health"]
_REFLECTION: Any = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


class Services:
    def __init__(
        self,
        store: Store,
        replica_lease: ReplicaLease,
        settings: Settings,
        identity: Identity,
        security: Security,
        port: int,
        feasibility: FeasibilityChecker,
        log_folders: Mapping[str, LogFolder],
        start: Start,
    ) -> None:
        self.calls = Calls(store, replica_lease, settings.limits, insecure=not security.credentials)
        self._sessions = Sessions(store, replica_lease, Connections(port))
        self._registry = StreamRegistry(store, replica_lease)
        self.watches = watches = Watches(store, replica_lease)
        default_queue, relay = settings.default_queue.strip(), Relay(security.dial)
        operations = NodeOperations(store, feasibility, default_queue)
        streams = RunnerSessions(
            store, self._registry, start, replica_lease.id, settings.stop_grace
        )
        members = MemberHandlers(store, self._sessions, watches)
        workers = WorkerHandlers(store, operations, self._registry)
        usage = LiveUsage(store.state, streams, relay)
        nodes = NodeHandlers(store, watches, Logs(store, streams, log_folders), relay, usage)
        sets = NodeSetHandlers(store, operations, Execs(store.state, streams), relay)
        resources = ResourceHandlers(store, feasibility, relay, replica_lease.id, default_queue)
        apps = AppHandlers(store, feasibility, default_queue)
        events = EventHandlers(store, watches)
        admin, jobs = AdminHandlers(store, watches, identity), JobHandlers(store)
        runners = RunnerHandlers(streams, replica_lease)
        welcome = functools.partial(tickets.welcome, store.state, settings, log_folders)
        agents = AgentHandlers(
            store, AgentSessions(store, self._registry, streams, welcome), replica_lease
        )
        health = HealthHandlers(
            _NAMES, replica_lease, store.state.notifier, settings.limits.streams
        )
        reflection = ReflectionHandlers([*_NAMES, _HEALTH.full_name, _REFLECTION.full_name])
        xds = xds_streams.XdsHandlers(store.state, watches, self.calls, settings.limits.streams)
        self.rpcs: RpcTable = {
            "Register": (admin_pb2.SCOPE_MEMBER, members.register),
            "GetSupervisors": (admin_pb2.SCOPE_READ, members.get_supervisors),
            "WatchSupervisors": (admin_pb2.SCOPE_READ, members.watch_supervisors),
            "ListMembers": (admin_pb2.SCOPE_READ, members.list_members),
            "WatchMembers": (admin_pb2.SCOPE_READ, members.watch_members),
            "RequestWorker": (admin_pb2.SCOPE_ALLOCATE, workers.request_worker),
            "RequestWorkers": (admin_pb2.SCOPE_ALLOCATE, workers.request_workers),
            "ReleaseWorker": (admin_pb2.SCOPE_ALLOCATE, workers.release_worker),
            "ReconstructWorker": (admin_pb2.SCOPE_ALLOCATE, workers.reconstruct_worker),
            "HoldNodes": (admin_pb2.SCOPE_ALLOCATE, workers.hold_nodes),
            "GetNode": (admin_pb2.SCOPE_READ, nodes.get_node),
            "ListNodes": (admin_pb2.SCOPE_READ, nodes.list_nodes),
            "WatchNodes": (admin_pb2.SCOPE_READ, nodes.watch_nodes),
            "StreamLogs": (admin_pb2.SCOPE_READ, nodes.stream_logs),
            "CreateNodeSet": (admin_pb2.SCOPE_ALLOCATE, sets.create_node_set),
            "GetNodeSet": (admin_pb2.SCOPE_READ, sets.get_node_set),
            "ListNodeSets": (admin_pb2.SCOPE_READ, sets.list_node_sets),
            "WaitNodeSet": (admin_pb2.SCOPE_READ, sets.wait_node_set),
            "RunCommand": (admin_pb2.SCOPE_LAUNCH, sets.run_command),
            "AnnotateNodeSet": (admin_pb2.SCOPE_ALLOCATE, sets.annotate_node_set),
            "FreeNodeSet": (admin_pb2.SCOPE_ALLOCATE, sets.free_node_set),
            "ListClusters": (admin_pb2.SCOPE_READ, resources.list_clusters),
            "GetCluster": (admin_pb2.SCOPE_READ, resources.get_cluster),
            "ListQueues": (admin_pb2.SCOPE_READ, resources.list_queues),
            "GetQueue": (admin_pb2.SCOPE_READ, resources.get_queue),
            "ListHosts": (admin_pb2.SCOPE_READ, resources.list_hosts),
            "DrainHost": (admin_pb2.SCOPE_ADMIN, agents.drain_host),
            "ResumeHost": (admin_pb2.SCOPE_ADMIN, agents.resume_host),
            "RemoveHost": (admin_pb2.SCOPE_ADMIN, agents.remove_host),
            "CheckRequest": (admin_pb2.SCOPE_ALLOCATE, resources.check_request),
            "ApplyApp": (admin_pb2.SCOPE_LAUNCH, apps.apply_app),
            "RestartApp": (admin_pb2.SCOPE_ALLOCATE, apps.restart_app),
            "RollbackApp": (admin_pb2.SCOPE_LAUNCH, apps.rollback_app),
            "GetAppHistory": (admin_pb2.SCOPE_READ, apps.get_app_history),
            "ScaleApp": (admin_pb2.SCOPE_ALLOCATE, apps.scale_app),
            "WaitApp": (admin_pb2.SCOPE_READ, apps.wait_app),
            "GetApp": (admin_pb2.SCOPE_READ, apps.get_app),
            "ListApps": (admin_pb2.SCOPE_READ, apps.list_apps),
            "DeleteApp": (admin_pb2.SCOPE_LAUNCH, apps.delete_app),
            "WatchEvents": (admin_pb2.SCOPE_READ, events.watch_events),
            "PublishEvent": (admin_pb2.SCOPE_MEMBER, events.publish_event),
            "GetStatus": (admin_pb2.SCOPE_READ, admin.get_status),
            "CreateToken": (admin_pb2.SCOPE_ADMIN, admin.create_token),
            "ListTokens": (admin_pb2.SCOPE_ADMIN, admin.list_tokens),
            "RevokeToken": (admin_pb2.SCOPE_ADMIN, admin.revoke_token),
            "CreateDashboardLink": (admin_pb2.SCOPE_READ, admin.create_dashboard_link),
            "ListJobs": (admin_pb2.SCOPE_ADMIN, jobs.list_jobs),
            "CancelJob": (admin_pb2.SCOPE_ADMIN, jobs.cancel_job),
            "ForgetJobs": (admin_pb2.SCOPE_ADMIN, jobs.forget_jobs),
            "Attach": (A_JOB, runners.attach),
            "Join": (admin_pb2.SCOPE_HOST, agents.join),
            "Check": (NO_CREDENTIAL, health.check),
            "List": (NO_CREDENTIAL, health.list),
            "Watch": (NO_CREDENTIAL, health.watch),
            "StreamAggregatedResources": (NO_CREDENTIAL, xds.stream_aggregated_resources),
            "ServerReflectionInfo": (admin_pb2.SCOPE_READ, reflection.server_reflection_info),
        }

    def attach_to(self, server: grpc.aio.Server) -> None:
        """Raises KeyError for an RPC that has no row in the table."""
        routes = [
            route(one, self.rpcs, self.calls)
            for one in (*_PUBLIC, _RUNNER, _AGENT, _HEALTH, _REFLECTION)
        ]
        # The two versions of the reflection protocol differ in name alone.
        v1 = route(_REFLECTION, self.rpcs, self.calls, "grpc.reflection.v1.ServerReflection")
        xds = route(xds_streams.SERVICE, self.rpcs, self.calls, xds_streams.SERVICE_NAME)
        server.add_generic_rpc_handlers([*routes, v1, xds])

    async def run(self) -> None:
        async with running(self.calls.supervise(), self._sessions.run(), self._registry.run()):
            await asyncio.Future()

    def close(self) -> None:
        """Ends every open call and refuses new ones, so that callers move to another replica."""
        self.calls.close()
