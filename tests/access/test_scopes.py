"""What a scope or an app allows within an RPC."""

import pytest

from tests.access.world import APP, ENV_VALUE, SCOPES, fresh_name
from tests.support import SLEEP, is_running
from watchbill import NotFoundError


@pytest.mark.parametrize("rpc", ["RequestWorker", "RequestWorkers"])
def test_only_launch_chooses_what_runs(world, wire, rpc):
    choices = ({"command": SLEEP}, {"env": {"A": "b"}}, {"cwd": "/"}, {"preferred_cwd": "/"})
    for fields in choices:
        outcomes = [
            wire.outcome(f"ClusterService.{rpc}", world.tokens[kind], app=APP, **fields)
            for kind in ("allocate", "node", "launch")
        ]
        assert outcomes == ["SCOPE_TOO_LOW", "SCOPE_TOO_LOW", "OK"], fields


@pytest.mark.parametrize("kind", [*SCOPES, "node"])
def test_env_values_are_hidden_below_launch(world, kind):
    with world.service.client(token=world.tokens[kind]) as client:
        listed = next(app for app in client.list_apps() if app.name == APP)
        for app in (client.get_app(APP), listed):
            value = ENV_VALUE if kind in ("launch", "admin") else ""
            assert app.workers["default"].env == {"KEY": value}
    assert world.client.get_app(APP).workers["default"].env == {"KEY": ENV_VALUE}


@pytest.mark.parametrize(
    "rpc", ["GetNode", "WatchNodes", "StreamLogs", "ReleaseWorker", "ReconstructWorker"]
)
def test_a_node_of_another_app_is_not_found_by_its_id(world, wire, rpc):
    for app in ("", "other"):
        outcome = wire.outcome(
            f"ClusterService.{rpc}", world.tokens["other app"], app=app, node=world.node.id
        )
        assert outcome == "NODE_NOT_FOUND"
    assert is_running(world.node.pid)


@pytest.mark.parametrize("rpc", ["ClusterService.ListNodes", "ClusterService.WatchNodes"])
def test_naming_no_app_gives_a_confined_token_its_own(world, wire, rpc):
    assert not wire.ask(rpc, world.tokens["other app"]).nodes
    assert world.node.id in [node.id for node in wire.ask(rpc, world.tokens["this app"]).nodes]


def test_a_confined_token_is_not_told_the_names_of_other_apps(world):
    typo = APP[:-1]
    token = world.new_token("read", app=typo).token
    with world.service.client(token=token) as client, pytest.raises(NotFoundError) as raised:
        client.get_app(typo)
    assert APP not in str(raised.value)


def test_a_confined_admin_makes_only_confined_tokens(world):
    with world.service.client(token=world.tokens["other app"]) as client:
        assert client.create_token(fresh_name(), "admin").info.app == "other"
        assert {token.app for token in client.list_tokens()} == {"other"}
