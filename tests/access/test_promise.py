"""The parts that need a second Unix account are in tests/systems/accounts."""

import os
import stat

import psutil
import pytest

from tests.access.wire import RPCS, Wire
from tests.access.world import APP, ENV_VALUE
from tests.etcd_server import EtcdServer
from watchbill import ConfigurationError


def test_promise_10_access(world, wire, service):
    ours = world.service
    without_credential = {rpc: wire.outcome(rpc, None) for rpc in RPCS}
    assert without_credential == {
        rpc: "OK" if rpc.startswith("Health.") else "TOKEN_MISSING" for rpc in RPCS
    }

    # No other account can read a credential, or reach the store.
    for path in (ours.state_dir, ours.state_dir / "client.json", ours.state_dir / "etcd"):
        assert not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO), path
    [etcd] = [one for one in psutil.Process(ours.pid).children() if one.name() == "etcd"]
    assert etcd.net_connections("inet") == []
    assert all(one.laddr[:1] not in ("@", "\0") for one in etcd.net_connections("unix"))

    # Another installation cannot pose as this one, and has no use for its tokens.
    with ours.client(server=service.address) as client, pytest.raises(ConfigurationError):
        client.get_status()
    with Wire(service) as other:
        for kind in ("admin", "node", "job"):
            assert other.outcome("AdminService.GetStatus", world.tokens[kind]) == "TOKEN_INVALID"


def test_no_secret_is_in_a_log_a_command_line_or_a_runners_environment(world, wire):
    service = world.service
    tokens = [*world.tokens.values(), service.token]
    secrets = [ENV_VALUE, "PRIVATE KEY", *(token.rpartition("_")[2] for token in tokens)]
    shown = []
    for token in tokens:
        stream = wire.open("AppService.ApplyApp", token)
        template = {"command": ["true"], "env": {"KEY": f"{ENV_VALUE}\0"}}
        assert stream.send(app={"name": APP, "workers": {"w": template}}).outcome() != "OK"
        shown.append(stream.message)
    processes = psutil.Process(service.pid).children(recursive=True)
    by_pid = {process.pid: process for process in processes}
    runner, command = by_pid[int(world.node.job_id)], by_pid[world.node.pid]
    shown += [
        str(one.cmdline()) for one in (runner, *runner.children(), psutil.Process(service.pid))
    ]
    shown += [str(runner.environ()), service.log()]
    shown += [log.read_text() for log in service.state_dir.rglob("*.log")]
    assert [secret for secret in secrets if secret in "\n".join(shown)] == []

    given = str(command.environ())
    assert [s for s in secrets if s in given] == [ENV_VALUE, world.tokens["node"][-48:]]


def test_health_checks_need_no_token(wire):
    for name in ("", "watchbill.v1.ClusterService"):
        for rpc in ("Health.Check", "Health.Watch"):
            answer = wire.ask(rpc, None, service=name)
            assert answer.status == answer.SERVING
    assert wire.open("Health.Check", None).send(service="unknown").call.code().name == "NOT_FOUND"
    unknown = wire.ask("Health.Watch", None, service="unknown")
    assert unknown.status == unknown.SERVICE_UNKNOWN


def test_serve_warns_of_an_open_etcd_and_of_a_state_folder_that_others_can_write(
    own_service, tmp_path
):
    shared = tmp_path / "service0" / "state"
    shared.mkdir(parents=True)
    os.chmod(shared, 0o777)
    with EtcdServer(tmp_path / "etcd") as etcd:
        service = own_service(args=["--etcd", etcd.url])
        with service.client() as client:
            warnings = "\n".join(client.get_status().warnings)
        service.stop()
    for said in (service.log(), warnings):
        assert "etcd requires no authentication" in said
        assert f"chmod 700 {shared}" in said
