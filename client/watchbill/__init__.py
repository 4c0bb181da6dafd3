"""Tells a distributed program where its supervisors are, and gets it workers.

Each name in `__all__` stays for good. It is imported on first use, so that the runner and the
command line start quickly.
"""

# ruff: noqa: F403, F405

import importlib
import os
from typing import TYPE_CHECKING

# gRPC's own resolver, c-ares, knows nothing of NSS. gRPC reads this once, when a process makes its
# first channel. It stays out of `os.environ`, from which jobs and commands get their environment.
if "GRPC_DNS_RESOLVER" not in os.environ:
    os.putenv("GRPC_DNS_RESOLVER", "native")

__all__ = [
    "AbstractClusterBackend",
    "Adjustment",
    "AlreadyExistsError",
    "App",
    "AppVersion",
    "AppliedApp",
    "AsyncBoundCluster",
    "AsyncClient",
    "AsyncHold",
    "AsyncRegistration",
    "AsyncWorkers",
    "AuthenticationError",
    "BoundCluster",
    "Client",
    "ClosedError",
    "Cluster",
    "ClusterBackend",
    "ClusterStatus",
    "CommandOutput",
    "ConfigurationError",
    "CursorExpiredError",
    "DashboardLink",
    "DeletedApp",
    "DisplacedError",
    "Event",
    "EventKind",
    "Events",
    "FailedPreconditionError",
    "Feasibility",
    "HealthCheck",
    "Hold",
    "Host",
    "InternalError",
    "InvalidArgumentError",
    "Job",
    "LogChunk",
    "Member",
    "MemberState",
    "MemberUpdate",
    "Members",
    "NewToken",
    "Node",
    "NodeFailedError",
    "NodeOptions",
    "NodeRole",
    "NodeSet",
    "NodeSetState",
    "NodeState",
    "NodeUpdate",
    "NotFoundError",
    "PermissionDeniedError",
    "Queue",
    "Registration",
    "Replica",
    "RequestCheck",
    "RequestedWorkers",
    "ResourceExhaustedError",
    "Scope",
    "Status",
    "StoreStatus",
    "Stream",
    "Supervisors",
    "Template",
    "TemplatePlan",
    "TemplateStatus",
    "TimedOutError",
    "TokenInfo",
    "UnavailableError",
    "UpdatePolicy",
    "VersionState",
    "WatchbillError",
    "Workers",
    "get_cluster_backend",
    "register_cluster_backend",
    "start",
]

# Searched in this order, the cheapest to import first.
_MODULES = ("_results", "_errors", "_event_kinds", "_async_client", "_client", "_backend")

if TYPE_CHECKING:
    from watchbill._async_client import AsyncClient
    from watchbill._backend import (
        AbstractClusterBackend,
        ClusterBackend,
        get_cluster_backend,
        register_cluster_backend,
    )
    from watchbill._client import BoundCluster, Client, Hold, Registration, Workers
    from watchbill._convert.template_fields import NodeOptions
    from watchbill._errors import *
    from watchbill._event_kinds import EventKind
    from watchbill._handles.callbacks import Events
    from watchbill._handles.clusters import AsyncBoundCluster
    from watchbill._handles.registration import AsyncRegistration
    from watchbill._handles.workers import AsyncHold, AsyncWorkers
    from watchbill._results import *
    from watchbill._runtime.blocking import Stream
    from watchbill._start import start

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return importlib.import_module("importlib.metadata").version("watchbill")
        if name == "start":  # It imports the rest while the service starts.
            return importlib.import_module("watchbill._start").start
        for module in _MODULES if name in __all__ else ():
            names = vars(importlib.import_module(f"watchbill.{module}"))
            if name in names:
                return names[name]
        raise AttributeError(f"module 'watchbill' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
