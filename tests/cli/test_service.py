import json
import socket
from pathlib import Path

import grpc
import pytest

from tests.support import eventually


def test_status_describes_the_service(cli, service):
    (status,) = cli.json("status")
    assert status["store"]["healthy"] is True
    assert [replica["address"] for replica in status["replicas"]] == [service.address]
    assert (status["servers"], status["tunnel"]) == ([service.address], "")
    assert service.address in cli("status").stdout


def test_a_token_works_until_it_is_revoked(cli, app):
    secret = cli("token", "create", app, "--scope", "Read", "--app", app, "--ttl", "1h").stdout
    holder = {"WATCHBILL_TOKEN": secret}
    assert cli.json("ls", app, env=holder) == []
    assert "scope" in cli("down", app, env=holder, status=1).stderr
    (listed,) = [token for token in cli.json("token", "list") if token["name"] == app]
    assert (listed["scope"], listed["app"]) == ("read", app)
    assert secret.strip() not in cli("token", "list").stdout
    cli("token", "revoke", app)
    refusal = cli("ls", app, env=holder, status=1).stderr
    assert "token" in refusal
    assert secret.strip() not in refusal


def test_jobs_are_listed_and_cancelled(cli, client, app):
    node = client.request_worker(app, command=["sleep", "600"])
    (job,) = [job for job in cli.json("jobs") if job["node_ids"] == [node.id]]
    assert node.id in cli("jobs").stdout
    assert all(job["foreign"] for job in cli.json("jobs", "--unrecorded"))
    assert job["id"] in cli("jobs", "cancel", job["id"]).stdout
    eventually(lambda: client.get_node(node.id).state == "failed")


def test_supervisors_are_listed_and_watched(cli, client, app):
    watch = cli.start("supervisors", app, "--watch", "--json")
    watch.says('"addresses": []')
    with client.register(app, "[::1]:1", state="ready"), client.register(app, "node1:2"):
        assert cli("supervisors", app).stdout == "[::1]:1\n"
        assert cli("supervisors", app, "--all").stdout == "[::1]:1\nnode1:2\n"
    eventually(lambda: watch.out.count("\n") == 3)
    assert [json.loads(line)["addresses"] for line in watch.out.splitlines()] == [
        [],
        ["[::1]:1"],
        [],
    ]
    watch.send_signal(2)
    assert watch.ends() == 130


def test_no_service_configured(cli_alone):
    assert "watchbill serve" in cli_alone("ls", status=1).stderr


@pytest.mark.parametrize(
    "args", [["request", "a", "--", "true"], ["run", "a", "--", "touch", "ran", "{port}"]]
)
def test_no_service_running(cli, tmp_path, args):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        server = f"127.0.0.1:{unheard.getsockname()[1]}"
        refusal = cli(args[0], "--server", server, *args[1:], status=1).stderr
    assert f"no service is running at {server}" in refusal
    assert not (tmp_path / "ran").exists()


def test_a_wrong_ca(cli):
    (public_roots,) = Path(grpc.__file__).parent.rglob("roots.pem")
    refusal = cli("ls", env={"WATCHBILL_CA": str(public_roots)}, status=1).stderr
    assert refusal.count("\n") == 1
    assert "set WATCHBILL_CA" in refusal
