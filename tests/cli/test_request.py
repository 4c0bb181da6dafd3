import json
import re
import signal
from datetime import datetime

import pytest

from tests.support import HTTP_SERVER, eventually, fetch, is_running
from watchbill.v1 import node_pb2

NEVER_READY = ["--ready", "tcp", "--", "sleep", "600"]


def started_nodes(client, app, count):
    eventually(lambda: sum(node.pid > 0 for node in client.list_nodes(app)) == count)
    return client.list_nodes(app)


def test_it_prints_every_field_of_ready_workers(cli, app):
    nodes = cli.json("request", app, "-n", "2", "--memory", "1 gib", "--", *HTTP_SERVER)
    assert len({node["address"] for node in nodes}) == 2
    for node in nodes:
        assert list(node) == [field.name for field in node_pb2.Node.DESCRIPTOR.fields]
        assert (node["state"], node["role"], node["exit_code"]) == ("ready", "worker", None)
        assert node["memory_bytes"] == 2**30
        assert datetime.strptime(node["state_since"], "%Y-%m-%dT%H:%M:%S.%f%z")
        assert fetch(node["address"])


def test_a_short_command_succeeds_with_its_env_and_cwd(cli, client, app, tmp_path):
    (tmp_path / "sub").mkdir()
    flags = ["--env", "A=b=c", "--cwd", "sub"]
    (node,) = cli.json("request", app, *flags, "--", "sh", "-c", 'echo "$A $PWD"')
    output = b"".join(chunk.data for chunk in client.stream_logs(node["id"], follow=True))
    assert output.decode() == f"b=c {tmp_path}/sub\n"


def test_the_same_request_id_gives_the_same_workers(cli, app):
    args = ["request", app, "--request-id", "once"]
    (first,) = cli.json(*args, "--no-wait", "--", "sleep", "600")
    assert first["id"] in cli(*args, "--", "sleep", "600").stdout
    assert "once" in cli(*args, "--", "sleep", "5", status=1).stderr


def test_a_failure_gives_its_reason_and_releases_the_others(cli, client, app, tmp_path):
    first_fails = (
        'mkdir first || exec "$@"; until [ -e go ]; do sleep 0.02; done; '
        r"printf '[bold]no \033]0;licence\007\n'; exit 3"
    )
    request = cli.start("request", app, "-n", "2", "--", "sh", "-c", first_fails, "-", *HTTP_SERVER)
    (healthy,) = eventually(lambda: [n for n in client.list_nodes(app) if n.state == "ready"])
    (tmp_path / "go").touch()
    assert request.ends() == 1
    assert "exited_before_ready, exit code 3" in request.err
    assert r"[bold]no \x1b]0;licence\x07" in request.err
    assert "Released 1 other worker" in request.err
    assert re.search(rf"{healthy.id} .* finished", request.out)
    assert not is_running(healthy.pid)


def test_repeating_a_request_that_failed_earlier_spares_its_other_workers(cli, client, app):
    args = ["request", app, "-n", "2", "--request-id", "old", "--", "sleep", "600"]
    gone, kept = cli.json(*args)
    client.release_worker(gone["id"])
    assert "keep running" in cli(*args, status=1).stderr
    assert client.get_node(kept["id"]).state == "ready"


def test_a_missing_command_is_named(cli, app):
    done = cli("request", app, "--json", "--", "no-such-program", status=1)
    assert "'no-such-program' was not found" in done.stderr
    assert json.loads(done.stdout)["reason"] == "start_failed"


def test_a_command_that_exits_at_once_fails_the_request(cli, app):
    done = cli("request", app, "--", "sh", "-c", "echo broken; exit 3", status=1)
    assert "exit code 3" in done.stderr
    assert "broken" in done.stderr


def test_a_timeout_leaves_nothing(cli, client, app):
    done = cli("request", app, "-n", "2", "--timeout", "1s", *NEVER_READY, status=1)
    assert "(timeout" in done.stderr
    assert client.list_nodes(app) == []


def test_an_app_with_no_template_gets_a_hint(cli, client, app):
    assert "template" in cli("request", app, status=1).stderr
    assert client.list_nodes(app, include_ended=True) == []


def test_what_the_service_finds_invalid_is_misuse(cli, app):
    assert "local/default" in cli("request", app, "--queue", "x/y", "--", "true", status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_releases_the_whole_request(cli, client, app, number):
    request = cli.start("request", app, "-n", "2", *NEVER_READY)
    request.says("to accept connections")
    nodes = started_nodes(client, app, 2)
    request.send_signal(number)
    assert request.ends() == 128 + number
    assert "Released 2 workers" in request.err
    assert client.list_nodes(app) == []
    assert not any(is_running(node.pid) for node in nodes)


def test_it_rides_out_a_restart_of_the_service(cli_for, own_service, tmp_path):
    service = own_service()
    gate = 'until [ -e go ]; do sleep 0.02; done; exec "$@"'
    request = cli_for(service.env).start(
        "request", "a", "--json", "--", "sh", "-c", gate, "-", *HTTP_SERVER
    )
    request.says("to accept connections")
    service.kill()
    request.says("out of reach")
    (tmp_path / "go").touch()
    service.start()
    assert request.ends() == 0
    assert fetch(json.loads(request.out)["address"])
    with service.client() as client:
        client.delete_app("a")
