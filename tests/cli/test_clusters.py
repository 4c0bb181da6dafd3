import functools

import pytest

from tests.cli.conftest import objects
from tests.support import eventually


@pytest.fixture
def hpc(call, pretend):
    yield functools.partial(call, env=pretend.env)
    with pretend.client() as client:
        client.delete_app("a")


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


def test_queues_and_hosts_show_their_use(hpc):
    flags = ["-n", "2", "--together", "--per-host", "1", "--cpu", "3", "--json"]
    nodes = objects(hpc("request", "a", *flags, "--", "true"))
    assert [node["host"] for node in nodes] == ["host-1", "host-2"]
    assert (
        words(hpc("clusters").stdout)[1] == "hpc/main (default) dummy 2/3 6 0 0 0 - 4 CPU, 1 hour"
    )
    cluster = objects(hpc("clusters", "--json"))[0]
    assert (cluster["queues"][0]["max_walltime"], cluster["queues"][0]["max_gpus"]) == (3600, None)
    # The service may answer with what the scheduler said a second ago.
    eventually(lambda: [h["free_cpu"] for h in objects(hpc("hosts", "hpc", "--json"))] == [5, 5])
    assert words(hpc("hosts", "hpc").stdout)[1] == "host-1 available 5/8 - 8/8 hpc/main"
    assert "did you mean 'hpc'" in hpc("hosts", "hcp", status=1).stderr


def test_a_dry_run_says_when_and_starts_nothing(hpc):
    def check(*flags, status=0):
        return objects(hpc("request", "a", "--dry-run", "--json", *flags, "--", "x", status=status))

    eventually(lambda: check()[0]["feasibility"] == "now")
    assert check("-n", "4")[0]["feasibility"] == "later"
    [never] = check("-n", "4", "--together", status=1)
    assert never["feasibility"] == "never"
    assert "total_nodes" in never["message"]
    assert objects(hpc("ls", "a", "--json")) == []


def test_a_dry_run_shows_the_submit_command(call, client, app):
    shown = call("request", app, "--dry-run", "--", "true").stdout
    assert "feasibility: now" in words(shown)
    assert client.check_request(app, command=["true"]).submit_command[0] in shown


def test_only_coercion_lowers_a_request(hpc):
    flags = ["request", "a", "--cpu", "6", "--walltime", "2h", "--json"]
    assert "6 is over the limit of 4" in hpc(*flags, "--", "true", status=2).stderr
    fitted = hpc(*flags, "--coerce", "--", "true")
    assert "cpu: lowered from 6 to 4" in fitted.stderr
    assert "walltime: lowered from 2 hours to 1 hour" in fitted.stderr
    assert objects(fitted)[0]["cpu"] == 4


def test_site_settings_come_from_the_file_or_the_flags(hpc, tmp_path):
    (tmp_path / "app.toml").write_text(
        'name = "a"\n[worker]\ncommand = ["true"]\naccount = 1234\nqos = "low"\n'
        'preferred_hosts = ["host-2"]\npreemptible = true\nresources = { seats = 2 }\n'
    )
    hpc("up", str(tmp_path / "app.toml"))

    def settings(flags):
        [check] = objects(hpc("request", "a", "--dry-run", "--json", *flags.split()))
        keys = ("account", "qos", "preferred_hosts", "preemptible", "resources")
        return [check["template"][key] for key in keys]

    assert settings("") == ["1234", "low", ["host-2"], True, {"seats": "2"}]
    assert settings(
        "--account lab --qos high --prefer-host a,b --prefer-host c --no-preemptible "
        "--resource seats=x=y"
    ) == ["lab", "high", ["a", "b", "c"], False, {"seats": "x=y"}]
