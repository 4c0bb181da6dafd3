"""Ports, interfaces, signals and cgroups, on this host."""

import signal
import socket
import subprocess

import pytest

from watchbill._shared.addresses import Address
from watchbill.runner import network
from watchbill.runner.process import cgroups, processes
from watchbill.runner.process.spawn import StartError


@pytest.fixture
def claims():
    pair = network.PortClaim(), network.PortClaim()
    yield pair
    for claim in pair:
        claim.release()


def test_a_claimed_port_is_kept_from_other_runners_though_unbound(claims):
    first, second = claims
    port = first.claim(0)
    assert second.claim(port) != port
    assert first.claim(port) == port
    first.release()
    assert second.claim(port) == port


def test_a_port_in_use_is_not_kept(claims):
    port = claims[0].claim(0)
    with socket.create_server(("127.0.0.1", port)):
        assert claims[0].claim(port) != port


@pytest.mark.parametrize(
    ("ephemeral", "best"),
    [
        (range(32768, 61000), range(20000, 30000)),
        (range(9000, 65001), range(65001, 65536)),
        (range(10000, 65536), range(1024, 10000)),
        (range(1024, 65536), range(1024, 65536)),
    ],
)
def test_ports_are_ephemeral_only_as_a_last_resort(ephemeral, best):
    assert next(filter(None, network.port_ranges(ephemeral))) == best


@pytest.mark.parametrize("server", ["127.0.0.1", "localhost", "0.0.0.0"])
def test_the_host_is_never_a_wildcard(server):
    assert network.host_towards(Address(server, 7400)) == "127.0.0.1"


def test_a_wrong_interface_lists_the_real_ones():
    assert network.host_of_interface("lo") == "127.0.0.1"
    with pytest.raises(StartError, match=r"'ib9'.*lo \(127\.0\.0\.1\)"):
        network.host_of_interface("ib9")


def test_a_reused_pid_is_not_signalled():
    with subprocess.Popen(["sleep", "600"]) as child:
        process = processes.find(child.pid)
        processes.send(process._replace(started=process.started - 1), signal.SIGKILL)
        processes.send(process, signal.SIGTERM)
    assert child.returncode == -signal.SIGTERM


V2 = "30 25 0:26 {root} /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
HYBRID = """\
31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw
32 25 0:28 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
33 25 0:29 / /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct
34 25 0:30 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory"""


def test_v1_controllers_have_a_home_each():
    memberships = "4:memory:/a\n3:cpu,cpuacct:/b\n2:cpuset:/\n0::/c\n"
    assert cgroups.find_parents(memberships, HYBRID) == {
        "cpu": ("/sys/fs/cgroup/cpu,cpuacct/b", False),
        "memory": ("/sys/fs/cgroup/memory/a", False),
    }


@pytest.mark.parametrize(
    ("root", "own", "home"),
    [
        ("/", "/a.service", ("/sys/fs/cgroup/a.service", True)),
        ("/", "/a.service/watchbill", ("/sys/fs/cgroup/a.service", True)),
        ("/docker/1", "/docker/1", ("/sys/fs/cgroup", True)),
        ("/docker/1", "/docker/12", None),
        ("/", "/../outside", None),
    ],
)
def test_the_v2_home_is_within_our_own_cgroup(root, own, home):
    assert cgroups.find_parents(f"0::{own}\n", V2.format(root=root)).get("memory") == home


def test_grpcio_still_has_the_setting_that_keeps_an_idle_runner_asleep():
    from grpc import _common

    assert "MAXIMUM_WAIT_TIMEOUT" in _common.wait.__code__.co_names
