"""The manual's two ways to join machines, on a real sshd and a real systemd."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import eventually, is_running
from tests.systems.faults.scenes import until
from tests.systems.pools.agents import POOL, Agent

PAGE = (Path(__file__).parents[3] / "docs/pools.md").read_text()
[SETTINGS, BY_SSH, BY_SYSTEMD] = re.findall(r"```bash\n(.*?)```", PAGE, re.S)
[UNIT] = re.findall(r"```ini\n(.*?)```", PAGE, re.S)
BIN = Path(sys.executable).parent

_SSHD = """
HostKey {key}
AuthorizedKeysFile {key}.pub
StrictModes no
SetEnv HOME={home} PATH={path} WATCHBILL_TEST_HOST={home}
ForceCommand cd {home} && PATH={path} sh -c "$SSH_ORIGINAL_COMMAND"
"""
_SSH = """#!/bin/sh
exec /usr/bin/ssh -F none -i {key} -o UserKnownHostsFile={key}.known -o StrictHostKeyChecking=no \\
  -o 'ProxyCommand=/usr/sbin/sshd -i -f {folder}/%h.conf' "$@"
"""
_IN_OWN_CGROUP = """
echo $$ > "$1/cgroup.procs"
exec unshare --cgroup --mount sh -ec 'mount -t cgroup2 own /sys/fs/cgroup; exec systemd --user'
"""


@pytest.fixture
def service(network, own_service):
    return own_service(config=POOL)


@pytest.fixture
def shell(service, tmp_path):
    """Runs a script as the admin, who has made the folder of settings."""
    admin = Agent(service, tmp_path, "admin").env
    admin["PATH"] = f"{tmp_path}:{BIN}:/usr/bin:/bin"

    def run(script, **env):
        subprocess.run(["bash", "-ec", script], env=admin | env, cwd=tmp_path, check=True)

    run(SETTINGS)
    return run


def test_one_ssh_line_joins_each_machine(service, shell, tmp_path):
    names, key = ["gpu1", "gpu2"], tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    Path("/run/sshd").mkdir(exist_ok=True)
    (tmp_path / "ssh").write_text(_SSH.format(key=key, folder=tmp_path))
    (tmp_path / "ssh").chmod(0o755)
    with contextlib.ExitStack() as stack:
        for name in names:
            stack.callback(Agent(service, tmp_path / name, name).power_off)
            config = _SSHD.format(key=key, home=tmp_path / name, path=f"{BIN}:/usr/bin:/bin")
            (tmp_path / f"{name}.conf").write_text(config)
        shell(BY_SSH)
        client = stack.enter_context(service.client())
        for name in names:
            node = client.request_worker("demo", command=["sleep", "600"], preferred_hosts=[name])
            assert node.host == name
            assert (tmp_path / name / "joining").stat().st_mode & 0o077 == 0


@contextlib.contextmanager
def user_manager(home, env):
    """Runs systemd for one account, in a new cgroup that is all it can see."""
    mount, own = home / "cgroups", Path("/proc/self/cgroup").read_text().split("0::/")[1].strip()
    for folder in (mount, Path("/run/systemd/system"), Path(env["XDG_RUNTIME_DIR"])):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        subprocess.run(["mount", "-t", "cgroup2", "all", mount], check=True)
        stack.callback(subprocess.run, ["umount", mount], check=True)
        (cgroup := mount / own / f"watchbill-test-{os.urandom(4).hex()}").mkdir()
        stack.callback(eventually, lambda: _is_removed(cgroup))
        command = ["sh", "-ec", _IN_OWN_CGROUP, "sh", cgroup]
        manager = stack.enter_context(subprocess.Popen(command, env=env))
        stack.callback(manager.kill)
        until(Path(env["XDG_RUNTIME_DIR"], "systemd/private").exists)
        yield


def _is_removed(cgroup):
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with contextlib.suppress(OSError):
            for pid in Path(folder, "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
            os.rmdir(folder)
    return not cgroup.exists()


def test_the_unit_restarts_its_agent_and_stops_no_node(service, shell, tmp_path):
    units, home = tmp_path / "home/.config/systemd/user", tmp_path / "home"
    for folder in (units, home / ".local/bin"):
        folder.mkdir(parents=True)
    (units / "watchbill-agent.service").write_text(UNIT)
    (home / ".local/bin/watchbill").symlink_to(BIN / "watchbill")
    shutil.copytree(tmp_path / "joining", home / "joining")
    account = {"HOME": str(home), "XDG_RUNTIME_DIR": "/run/account"}
    with user_manager(home, account | {"PATH": "/usr/bin:/bin"}), service.client() as client:
        shell(BY_SYSTEMD, **account)
        until(lambda: client.list_hosts("lab"))
        node = client.request_worker("demo", command=["sleep", "600"])
        for joins, action in enumerate(["restart", "kill --kill-whom=main --signal=KILL"], 2):
            shell(f"systemctl --user {action} watchbill-agent", **account)
            until(lambda joins=joins: service.log().count("is connected") >= joins)
            assert (client.get_node(node.id).state, is_running(node.pid)) == ("ready", True)
        client.release_worker(node.id)
        assert not is_running(node.pid)
        # If it were restarted, a removed host would join again.
        client.remove_host("lab", node.host)
        state = "$(systemctl --user show watchbill-agent --property=ActiveState --value)"
        shell(
            f"for _ in $(seq 300); do [ {state} != inactive ] || exit 0; sleep 0.1; done; false",
            **account,
        )
