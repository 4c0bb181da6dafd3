"""Who may call each RPC. An RPC that is missing here fails the tests."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.access.wire import Wire
from tests.access.world import APP, World, fresh_name

ANYONE, A_JOB = "anyone", "a job"
HIDDEN = "OK"
"""For another app's token: the call works, and its answer does not mention the guarded app."""


@dataclass(frozen=True)
class Rule:
    scope: str
    fields: Callable[[World], dict] = lambda world: {}
    """Those of a request about the guarded app that succeeds. Called afresh for each success."""
    for_other_app: str = "WRONG_APP"
    for_nodes: bool = True
    for_hosts: bool = False
    for_all_apps: bool = False
    """If so, a token that is confined to any app is refused."""


def the_app(world):
    return {"app": APP}


def the_node(world):
    return {"app": APP, "node": world.node.id}


def a_spare_node(world):
    return {"app": APP, "node": world.pretend_node().id}


def the_set(world):
    return {"app": APP, "node_set": world.node_set.id}


def workers_for_the_app(world):
    return {"workers": {"app": APP}}


def the_cluster(world):
    return {"cluster": "pretend"}


def the_app_as_it_is(world):
    template = world.client.get_app(APP).workers["default"]
    workers = {"default": {"command": template.command, "env": dict(template.env)}}
    return {"app": {"name": APP, "workers": workers}}


def its_current_version(world):
    return {"app": APP, "version": world.client.get_app(APP).version.number}


def a_new_host(world):
    offer = {"cpu": 1, "memory_bytes": 2**30}
    return {"hello": {"cluster": "lab", "name": fresh_name(), "key": b"k" * 32, "offer": offer}}


def a_spare_host(world):
    fields = a_new_host(world)
    with Wire(world.service) as wire:
        wire.ask("AgentService.Join", **fields)
    return {"cluster": "lab", "name": fields["hello"]["name"]}


RULES = {
    "ClusterService.Register": Rule(
        "member", lambda world: {"join": {"app": APP, "address": f"{fresh_name()}:1"}}
    ),
    "ClusterService.GetSupervisors": Rule("read", the_app),
    "ClusterService.WatchSupervisors": Rule("read", the_app),
    "ClusterService.ListMembers": Rule("read", the_app),
    "ClusterService.WatchMembers": Rule("read", the_app),
    "ClusterService.RequestWorker": Rule("allocate", the_app),
    "ClusterService.RequestWorkers": Rule("allocate", the_app),
    "ClusterService.ReleaseWorker": Rule(
        "allocate", lambda world: {**a_spare_node(world), "no_wait": True}
    ),
    "ClusterService.ReconstructWorker": Rule("allocate", a_spare_node),
    "ClusterService.HoldNodes": Rule("allocate", lambda world: {"app": APP, "owner": "someone"}),
    "ClusterService.GetNode": Rule("read", the_node),
    "ClusterService.ListNodes": Rule("read", the_app),
    "ClusterService.WatchNodes": Rule("read", the_app),
    "ClusterService.StreamLogs": Rule("read", the_node),
    "AppService.ApplyApp": Rule("launch", the_app_as_it_is),
    "AppService.RestartApp": Rule("allocate", the_app),
    "AppService.RollbackApp": Rule("launch", its_current_version),
    "AppService.GetAppHistory": Rule("read", the_app),
    "AppService.GetApp": Rule("read", the_app),
    "AppService.ListApps": Rule("read", for_other_app=HIDDEN),
    "AppService.ScaleApp": Rule("allocate", lambda world: {"app": APP, "count": 0}),
    "AppService.WaitApp": Rule("read", the_app),
    "AppService.DeleteApp": Rule("launch", lambda world: {"app": "a-third-app"}),
    "EventService.WatchEvents": Rule("read", the_app),
    "EventService.PublishEvent": Rule("member", lambda world: {"app": APP, "kind": "test.event"}),
    "NodeSetService.CreateNodeSet": Rule("allocate", workers_for_the_app),
    "NodeSetService.GetNodeSet": Rule("read", the_set),
    "NodeSetService.ListNodeSets": Rule("read", the_app),
    "NodeSetService.WaitNodeSet": Rule("read", the_set),
    "NodeSetService.RunCommand": Rule(
        "launch", lambda world: {**the_set(world), "command": ["true"]}
    ),
    "NodeSetService.AnnotateNodeSet": Rule("allocate", the_set),
    "NodeSetService.FreeNodeSet": Rule(
        "allocate", lambda world: {"app": APP, "node_set": world.pretend_set().id, "no_wait": True}
    ),
    "ResourceService.ListClusters": Rule("read", for_other_app=HIDDEN),
    "ResourceService.GetCluster": Rule("read", the_cluster, for_other_app=HIDDEN),
    "ResourceService.ListQueues": Rule("read", for_other_app=HIDDEN),
    "ResourceService.GetQueue": Rule("read", for_other_app=HIDDEN),
    "ResourceService.ListHosts": Rule("read", the_cluster, for_other_app=HIDDEN),
    "ResourceService.DrainHost": Rule("admin", a_spare_host, for_all_apps=True),
    "ResourceService.ResumeHost": Rule("admin", a_spare_host, for_all_apps=True),
    "ResourceService.RemoveHost": Rule("admin", a_spare_host, for_all_apps=True),
    "AgentService.Join": Rule("admin", a_new_host, for_all_apps=True, for_hosts=True),
    "ResourceService.CheckRequest": Rule("allocate", workers_for_the_app),
    "AdminService.GetStatus": Rule("read", for_other_app=HIDDEN),
    "AdminService.CreateToken": Rule(
        "admin", lambda world: {"app": APP, "name": fresh_name(), "scope": "SCOPE_READ"}
    ),
    "AdminService.ListTokens": Rule("admin", for_other_app=HIDDEN),
    "AdminService.RevokeToken": Rule(
        "admin",
        lambda world: {"name": world.new_token("read", app=APP).info.name},
        for_other_app="TOKEN_NOT_FOUND",
    ),
    "AdminService.CreateDashboardLink": Rule("read", for_other_app=HIDDEN, for_nodes=False),
    "AdminService.ListJobs": Rule("admin", for_other_app=HIDDEN),
    "AdminService.CancelJob": Rule(
        "admin",
        lambda world: {"job": world.job_of(world.pretend_node()).id},
        for_other_app="JOB_NOT_FOUND",
    ),
    "AdminService.ForgetJobs": Rule(
        "admin", lambda world: {"cluster": "removed"}, for_other_app=HIDDEN
    ),
    "RunnerService.Attach": Rule(
        A_JOB, lambda world: {"hello": {"runner_id": "second", "job_id": "second"}}
    ),
    "ServerReflection.ServerReflectionInfo": Rule(
        "read", lambda world: {"list_services": ""}, for_other_app=HIDDEN
    ),
    "Health.Check": Rule(ANYONE),
    "Health.List": Rule(ANYONE),
    "Health.Watch": Rule(ANYONE),
}
