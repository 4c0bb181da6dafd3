from tests.cli.conftest import objects
from tests.cli.test_apps import app_file

SLEEPS = 'command = ["sleep", "600"]'
AT_ONCE = 'update = { min_healthy = "0s", deadline = "10m" }'


def test_restart_rollback_and_history(call, client, app, tmp_path):
    def up(*lines, status=0):
        return call("up", app_file(tmp_path, app, AT_ONCE, *lines), status=status)

    up(SLEEPS)
    call("scale", app, "1")
    assert "no earlier version" in call("rollback", app, status=1).stderr
    updated = up(SLEEPS, 'env = { V = "2" }')
    assert "default: replacing 1 node." in updated.stderr
    assert "1 of 1 ready" in updated.stdout
    assert "returns to version 2" in up('command = ["false", "{port}"]', status=1).stderr
    assert call("describe", "--app", app).stdout.count("Version 3 failed") == 1
    [before] = client.list_nodes(app)
    call("restart", app)
    assert client.list_nodes(app)[0].id != before.id
    [rolled] = objects(call("rollback", app, "--json"))
    assert rolled["app"]["workers"]["default"]["env"] == {}
    causes = [one["cause"] for one in objects(call("history", app, "--json"))]
    assert causes == ["up", "up", "up", "revert to 2", "restart", "rollback to 1"]
    assert "default: command, env" in call("history", app).stdout
    assert "default: stopping 1 node." in up(SLEEPS, "count = 0").stderr


def test_an_up_that_another_has_superseded_fails(cli, call, app, tmp_path):
    first = cli.start("up", app_file(tmp_path, app, SLEEPS, 'setup = ["sleep 600"]', "count = 1"))
    first.says("line 1 of setup")
    call("up", app_file(tmp_path, app, SLEEPS))
    assert first.ends() == 1
    assert "superseded by version 2" in first.err
