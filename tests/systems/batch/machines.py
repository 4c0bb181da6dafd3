"""A login host and compute hosts, made of namespaces inside the box, and an ordinary user."""

import contextlib
import os
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import platformdirs

from watchbill_server.store.etcd.binary import installed_etcd

ROOT = Path("/run/site")
LOGIN, LOGIN_IP = "login", "10.88.0.1"
USER, UID = "researcher", 64123
HOME = ROOT / "home"
INTERFACE = "ib0"
"""Compute hosts have it, and the login host does not."""


class Machine(NamedTuple):
    name: str
    ip: str
    network: str

    def command(self, *words, calls_itself=None):
        named = ["sh", "-c", 'hostname "$0" && exec "$@"', calls_itself or self.name]
        return ["nsenter", f"--net=/run/netns/{self.network}", "unshare", "--uts", *named, *words]


def prepare_login_host():
    if not Path("/run/watchbill-box").exists():
        raise RuntimeError("These tests change the machine. Run them by their make target.")
    (ROOT / "bin").mkdir(parents=True)
    for name in ("etcd", "etcdctl"):
        shutil.copy(installed_etcd().with_name(name), ROOT / "bin")
    HOME.mkdir()
    os.chown(HOME, UID, UID)
    # The box has no way out, so what was downloaded must be found from the new home too.
    (cache := HOME / ".cache" / "watchbill").mkdir(parents=True)
    subprocess.run(["mount", "--bind", platformdirs.user_cache_dir("watchbill"), cache], check=True)
    replace_in_etc(
        "passwd", Path("/etc/passwd").read_text(), f"{USER}:x:{UID}:{UID}::{HOME}:/bin/sh\n"
    )
    replace_in_etc("group", Path("/etc/group").read_text(), f"{USER}:x:{UID}:\n")
    replace_in_etc("hosts", f"127.0.0.1 localhost\n{LOGIN_IP} {LOGIN}\n")
    replace_in_etc("nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n")
    socket.sethostname(LOGIN)
    run_ip("link set lo up", f"address add {LOGIN_IP}/32 dev lo")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    for needed in (Path(sys.base_prefix), Path(sys.prefix), Path.cwd()):
        _open_way_to(needed.resolve())
    os.environ.update(HOME=str(HOME), USER=USER, LOGNAME=USER)
    os.environ["PATH"] = f"{ROOT / 'bin'}:/usr/sbin:/usr/bin:/sbin:/bin"
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        del os.environ[name]


def add_compute_host(number):
    name, router, ip = f"node{number}", f"10.88.{number}.1", f"10.88.{number}.2"
    run_ip(
        f"netns add {name}",
        f"link add name {name} type veth peer name {INTERFACE} netns {name}",
        f"address add {router}/24 dev {name}",
        f"link set {name} up",
    )
    run_ip(
        "link set lo up",
        f"address add {ip}/24 dev {INTERFACE}",
        f"link set {INTERFACE} up",
        f"route add default via {router}",
        network=name,
    )
    name_host(router, LOGIN)
    name_host(ip, name)
    return Machine(name, ip, name)


def name_host(ip, name):
    with open("/etc/hosts", "a") as hosts:
        hosts.write(f"{ip} {name}\n")


def become_user():
    """Children have no way back. This process has, through `as_root`."""
    os.setgroups([])
    os.setresgid(UID, UID, 0)
    os.setresuid(UID, UID, 0)


@contextlib.contextmanager
def as_root():
    was_root = os.getuid() == 0
    os.setresuid(0, 0, 0)
    os.setresgid(0, 0, 0)
    try:
        yield
    finally:
        if not was_root:
            become_user()


def replace_in_etc(name, *texts):
    (ROOT / name).write_text("".join(texts))
    subprocess.run(["mount", "--bind", ROOT / name, f"/etc/{name}"], check=True)


def _open_way_to(path):
    """Python may be in root's home. The box gets a view of that folder with only it inside."""
    for closed in reversed(path.parents):
        if not closed.stat().st_mode & stat.S_IXOTH:
            original = ROOT / "closed" / str(closed).replace("/", "_")
            original.mkdir(parents=True)
            original.parent.chmod(0o700)
            subprocess.run(["mount", "--rbind", closed, original], check=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "view", closed], check=True)
            for child in filter(Path.is_dir, original.iterdir()):
                wanted = (sys.base_prefix, sys.prefix, os.getcwd())
                if any(Path(one).is_relative_to(closed / child.name) for one in wanted):
                    (closed / child.name).mkdir()
                    subprocess.run(["mount", "--rbind", child, closed / child.name], check=True)


def run_ip(*lines, network=None):
    command = ["ip", *(["-netns", network] if network else []), "-batch", "-"]
    subprocess.run(command, input="\n".join(lines) + "\n", text=True, check=True)
