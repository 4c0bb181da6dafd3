"""What `watchbill start` decides from what it finds on a machine."""

import os
import pwd

import pytest

from watchbill import Client, UnavailableError
from watchbill_server.commands.personal.address import choose_host, parse_hosts
from watchbill_server.commands.personal.detection import Found, config_text
from watchbill_server.commands.personal.logout import logout_warning
from watchbill_server.config import load_config
from watchbill_server.drivers.discovery import Partitions, queues_for

USER = pwd.getpwuid(os.getuid()).pw_name
SESSION = {"proc/self/cgroup": "0::/user.slice/user-1000.slice/session-c7.scope\n"}
MANAGER = {"proc/self/cgroup": "0::/user.slice/user-1000.slice/user@1000.service/app.slice/a\n"}
CONF, DROP_IN = "etc/systemd/logind.conf", "etc/systemd/logind.conf.d/site.conf"


@pytest.mark.parametrize(
    ("compute", "hosts_file", "expected"),
    [
        (["10.1.0.7"], "", "10.1.0.1"),
        (["unknown", "n1"], "10.1.0.7 n1.site n1 # rack 1", "10.1.0.1"),
        (["10.2.0.7"], "", "login"),
        (["unknown"], "192.0.2.1 login", "login"),
        (["login"], "127.0.1.1 login", "2001:db8::1"),
    ],
)
def test_the_address_is_the_one_towards_compute_hosts(compute, hosts_file, expected):
    own = ["127.0.0.1", "fe80::1%eth0", "2001:db8::1"]
    routes = {"10.1.0.7": "10.1.0.1", "10.2.0.7": ""}
    assert (
        choose_host(compute, parse_hosts(hosts_file), "login", own, routes.__getitem__) == expected
    )


@pytest.mark.parametrize(
    ("default", "configured", "more", "chosen"),
    [
        ("main", {}, {}, "main"),
        ("", {}, {"default": ""}, "default"),
        ("odd+name", {}, {"default": ""}, "default"),
        ("main", {"default": "gpu"}, {}, "default"),
        ("main", {"main": "gpu"}, {"default": ""}, "default"),
    ],
)
def test_partitions_become_queues(default, configured, more, chosen):
    found = Partitions(("main", "gpu", "odd+name"), default)
    expected = {"main": "main", "gpu": "gpu", **configured, **more}
    assert queues_for(found, configured) == (expected, chosen)


def test_the_printed_config_loads(tmp_path):
    path = tmp_path / "config.toml"
    path.write_text(config_text(Found("gridengine", Partitions(("all.q",), ""), [])))
    cluster = load_config(path).clusters["gridengine"]
    assert cluster.discovers_queues
    assert cluster.partitions() == {"all.q": "all.q", "default": ""}
    path.write_text(config_text(None))
    assert list(load_config(path).clusters["local"].queues) == ["default"]
    path.write_text('[clusters.here]\ndriver = "local"\ndiscover_queues = true')
    with pytest.raises(ValueError, match="discover_queues: the local driver cannot"):
        load_config(path)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({**SESSION, CONF: "#KillUserProcesses=no\nKillExcludeUsers="}, ""),
        ({**SESSION, CONF: "#KillUserProcesses=yes\nKillExcludeUsers="}, "KillUserProcesses"),
        ({**SESSION, DROP_IN: "KillExcludeUsers=\nKillUserProcesses = Yes\r\n"}, "systemd-run"),
        ({**SESSION, CONF: f"KillUserProcesses=yes\nKillExcludeUsers=a {USER}"}, ""),
        ({**SESSION, CONF: f"KillExcludeUsers=\nKillOnlyUsers={USER}"}, "KillUserProcesses"),
        ({CONF: "KillUserProcesses=yes\nKillExcludeUsers="}, ""),
        (MANAGER, "lingering is off"),
        ({**MANAGER, f"var/lib/systemd/linger/{USER}": ""}, ""),
    ],
)
def test_it_warns_where_logging_out_would_end_it(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    warning = logout_warning(tmp_path, {})
    assert expected in warning if expected else warning == ""


def test_the_error_for_no_service_names_the_scheduler_at_hand(tmp_path, monkeypatch):
    for name in ("sbatch", "sinfo"):
        (tmp_path / name).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("WATCHBILL_STATE_DIR", str(tmp_path))
    with Client() as client, pytest.raises(UnavailableError, match=r"watchbill start.* on Slurm"):
        client.get_status()
