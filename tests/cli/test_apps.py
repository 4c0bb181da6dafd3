import json
import signal

from tests.cli.conftest import objects


def app_file(folder, app, *lines):
    path = folder / "app.toml"
    path.write_text("\n".join([f'name = "{app}"', "[worker]", *lines]))
    return str(path)


def test_up_scale_and_events(call, client, app, tmp_path):
    path = app_file(tmp_path, app, 'command = ["sleep", "600"]', "count = 2")
    assert call("up", path, "--dry-run").stdout.splitlines()[1].split()[:3] == ["default", "0", "2"]
    assert client.list_nodes(app) == []
    assert "default: 2 of 2 ready" in call("up", path).stdout
    assert "up, unchanged" in call("up", path).stdout
    [scaled] = objects(call("scale", app, "1", "--json"))
    assert scaled["statuses"][0]["ready_count"] == 1

    events = objects(call("events", app, "--json"))
    assert {"cursor", "time", "kind", "app"} <= events[0].keys()
    later = objects(call("events", app, "--after", events[0]["cursor"], "--json"))
    assert later[: len(events) - 1] == events[1:]
    assert "The count is now 1." in call("events", app, "--kind", "APP_SCALED").stdout
    assert "did you mean 'node_ready'" in call("events", app, "--kind", "node_redy").stderr
    assert "whole number" in call("scale", app, "-1", status=2).stderr


def test_an_interrupted_up_goes_on_and_can_be_run_again(cli, client, app, tmp_path):
    wait = "setup = ['until [ -e go ]; do sleep 0.05; done']"
    path = app_file(tmp_path, app, 'command = ["sleep", "600"]', wait, "count = 1")
    follower, first = cli.start("events", app, "--follow", "--json"), cli.start("up", path)
    first.says("line 1 of setup")
    first.send_signal(signal.SIGINT)
    assert first.ends() != 0
    assert "The app goes on" in first.err
    (tmp_path / "go").touch()
    cli("up", path)
    assert len(client.list_nodes(app, include_ended=True)) == 1
    follower.says("booting_completed")
    assert json.loads(follower.out.splitlines()[0])["kind"] == "up_started"


def test_a_failed_up_gives_the_end_of_the_log(call, app, tmp_path):
    path = app_file(tmp_path, app, 'command = ["ls", "/absent/{port}"]', "count = 1")
    assert "The end of its log:\nls: " in call("up", path, status=1).stderr
