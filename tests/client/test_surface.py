import dataclasses
import importlib
import inspect
import pickle
import pkgutil
import re
import subprocess
import sys

import pytest

import watchbill
import watchbill.v1
from watchbill import AbstractClusterBackend, AsyncClient, Client, ClusterBackend, NodeState
from watchbill._convert.decode import decode
from watchbill.v1 import (
    admin_pb2,
    app_pb2,
    cluster_pb2,
    event_pb2,
    member_pb2,
    node_pb2,
    node_set_pb2,
    resource_pb2,
)

FILES = [
    importlib.import_module(f"watchbill.v1.{module.name}").DESCRIPTOR
    for module in pkgutil.iter_modules(watchbill.v1.__path__)
    if module.name.endswith("_pb2")
]
MESSAGES = {
    "Adjustment": resource_pb2.Adjustment,
    "App": app_pb2.App,
    "AppVersion": app_pb2.AppVersion,
    "AppliedApp": app_pb2.ApplyAppResponse,
    "Cluster": resource_pb2.Cluster,
    "ClusterStatus": admin_pb2.ClusterStatus,
    "CommandOutput": node_set_pb2.RunCommandResponse,
    "DashboardLink": admin_pb2.CreateDashboardLinkResponse,
    "DeletedApp": app_pb2.DeleteAppResponse,
    "Event": event_pb2.Event,
    "HealthCheck": app_pb2.HealthCheck,
    "Host": resource_pb2.Host,
    "Job": admin_pb2.Job,
    "LogChunk": cluster_pb2.StreamLogsResponse,
    "Member": member_pb2.Member,
    "MemberUpdate": cluster_pb2.WatchMembersResponse,
    "Members": cluster_pb2.ListMembersResponse,
    "NewToken": admin_pb2.CreateTokenResponse,
    "Node": node_pb2.Node,
    "NodeSet": node_set_pb2.NodeSet,
    "NodeUpdate": cluster_pb2.WatchNodesResponse,
    "Queue": resource_pb2.Queue,
    "Replica": admin_pb2.Replica,
    "RequestCheck": resource_pb2.CheckRequestResponse,
    "RequestedWorkers": cluster_pb2.RequestWorkersResponse,
    "Status": admin_pb2.GetStatusResponse,
    "StoreStatus": admin_pb2.StoreStatus,
    "Supervisors": cluster_pb2.GetSupervisorsResponse,
    "Template": app_pb2.Template,
    "TemplatePlan": app_pb2.TemplatePlan,
    "TemplateStatus": app_pb2.TemplateStatus,
    "TokenInfo": admin_pb2.TokenInfo,
    "UpdatePolicy": app_pb2.UpdatePolicy,
}


def public_names(kind):
    return {name for name in dir(kind) if not name.startswith("_")}


def test_every_rpc_has_a_method():
    services = [service for file in FILES for service in file.services_by_name.values()]
    rpcs = {method.name for service in services for method in service.methods}
    assert "Register" in rpcs
    assert {re.sub("(?<=.)([A-Z])", r"_\1", rpc).lower() for rpc in rpcs} <= public_names(Client)


def test_both_clients_take_the_same_arguments():
    assert public_names(Client) == public_names(AsyncClient)
    for name in {"__init__", *public_names(Client)} - {"app", "events"}:
        blocking, awaited = (inspect.signature(getattr(c, name)) for c in (Client, AsyncClient))
        assert blocking.parameters == awaited.parameters


def test_results_are_frozen_and_have_their_messages_fields():
    exported = {name: getattr(watchbill, name) for name in watchbill.__all__}
    results = {name: kind for name, kind in exported.items() if dataclasses.is_dataclass(kind)}
    assert results.keys() == MESSAGES.keys()
    for name, kind in results.items():
        fields = [field.name for field in dataclasses.fields(kind)]
        in_proto = [field.name for field in MESSAGES[name].DESCRIPTOR.fields]
        # Pages are joined, and no call ever returns the caller's variables.
        hidden = ("more", "next_page_token", "caller_env")
        assert fields == [field for field in in_proto if field not in hidden]
        result = decode(kind, MESSAGES[name]())
        assert {pickle.loads(pickle.dumps(result))} == {result}
        with pytest.raises(dataclasses.FrozenInstanceError):
            setattr(result, fields[0], None)


def test_enums_have_every_value_as_a_short_word():
    for enum in (enum for file in FILES for enum in file.enum_types_by_name.values()):
        prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
        words = getattr(watchbill, {"Role": "NodeRole"}.get(enum.name, enum.name))
        expected = [value.name.removeprefix(prefix).lower() for value in enum.values]
        assert [f"{word}" for word in words] == list(words) == expected


def test_a_state_from_a_newer_service_reads_as_unspecified():
    assert decode(watchbill.Node, node_pb2.Node(state=99)).state is NodeState.UNSPECIFIED


def test_an_exit_code_of_zero_differs_from_none():
    assert decode(watchbill.Node, node_pb2.Node(exit_code=0)).exit_code == 0
    assert decode(watchbill.Node, node_pb2.Node()).exit_code is None


def test_errors_form_one_tree_and_cross_processes():
    for name in (name for name in watchbill.__all__ if name.endswith("Error")):
        error = pickle.loads(pickle.dumps(getattr(watchbill, name)("Why.", reason="R")))
        assert isinstance(error, watchbill.WatchbillError)
        assert (str(error), error.reason) == ("Why.", "R")


def test_the_back_end_interface_is_that_of_mars():
    methods = {
        name: getattr(AbstractClusterBackend, name)
        for name in AbstractClusterBackend.__abstractmethods__
    }
    assert {
        name: [each for each in inspect.signature(method).parameters if each != "self"]
        for name, method in methods.items()
    } == {
        "create": ["node_role", "lookup_address", "pool_address"],
        "watch_supervisors": [],
        "get_supervisors": ["filter_ready"],
        "request_worker": ["worker_cpu", "worker_mem", "timeout"],
        "release_worker": ["address"],
        "reconstruct_worker": ["address"],
    }
    assert public_names(AbstractClusterBackend) == {"name", *methods}


def test_back_ends_are_found_by_name():
    @watchbill.register_cluster_backend
    class Another(ClusterBackend):
        name = "another"

    assert watchbill.get_cluster_backend("another") is Another
    assert watchbill.get_cluster_backend("watchbill") is ClusterBackend
    with pytest.raises(KeyError, match="did you mean 'watchbill'"):
        watchbill.get_cluster_backend("watchbil")


def test_imports_are_lazy():
    script = """
import sys, watchbill
watchbill.WatchbillError, watchbill.Node
assert "grpc" not in sys.modules
from watchbill import *
assert not {"pydantic", "rich", "click", "watchbill_server"} & set(sys.modules)
assert watchbill.__version__[0].isdigit()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
