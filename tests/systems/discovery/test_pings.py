"""Members whose pings stand for their heartbeats, beside members that send heartbeats."""

import os
import signal
import sys

import psutil
import pytest

from tests.api.wire import Registration, seconds, stub_of
from tests.services import patched
from tests.support import eventually
from tests.systems.discovery.programs import OLDEST_GRPC_PYTHON
from tests.systems.discovery.relay import Relay
from watchbill import Client

MEMBER = """
import ctypes, os, signal, sys, time, watchbill
signal.signal(signal.SIGUSR1, lambda *_: ctypes.PyDLL(None).pause())  # Holds the GIL.
client = watchbill.Client()
client.register("demo", sys.argv[1], state="ready", **eval(f"dict({sys.argv[2]})"))
if "forks" in sys.argv[1]:
    os.fork()
print(os.getpid(), flush=True)
while True:
    time.sleep(0.1)
"""
STUCK_ON_SIGUSR2 = "import signal, time; signal.signal(signal.SIGUSR2, lambda *_: time.sleep(600))"
EITHER_GRPC = pytest.mark.parametrize(
    "python", [sys.executable, OLDEST_GRPC_PYTHON], ids=["newest grpcio", "oldest grpcio"]
)


@pytest.fixture
def version():
    return "3.4"


@pytest.fixture
def member(start):
    def register(python, env, address, options="pings=True"):
        program = start([python, "-c", MEMBER, address, options], env=env)
        eventually(lambda: len(program.lines()) == 1 + ("forks" in address))
        return program.process

    return register


def let_pass(service, duration):
    """Returns once the replica has dropped a silent member with this TTL."""
    with stub_of(service) as stub:
        silent = Registration(stub, app="clock", address="silent:1", ttl=seconds(duration))
        assert silent.ending() == "SESSION_EXPIRED"


def removed_since(updates, client):
    """Returns who has left since the watch began, even for a moment."""
    removed = set()
    with client.register("demo", "last:1"):
        for update in updates:
            removed |= {one.address for one in update.removed}
            if any(one.address == "last:1" for one in update.members):
                break
    return removed


@EITHER_GRPC
def test_who_has_left_after_the_default_ttl(own_service, member, python):
    service = own_service(warm=False)
    members = {
        name: member(python, service.env, f"{name}:1", options)
        for name, options in {
            "idle": "pings=True",
            "frozen": "pings=True",
            "frozen-long-ttl": "pings=True, ttl=60",
            "frozen-long-ttl-heartbeats": "ttl=60",
            "busy": "pings=True",
            "busy-heartbeats": "",
            "forks": "pings=True",
        }.items()
    }
    [child] = members["forks"].children()
    with service.client() as client, client.watch_members("demo") as updates:
        assert len(next(updates).members) == len(members)
        try:
            signals = {"frozen": signal.SIGSTOP, "busy": signal.SIGUSR1, "forks": signal.SIGKILL}
            for name, process in members.items():
                process.send_signal(signals.get(name.partition("-")[0], 0))
            let_pass(service, 11)
            gone = {"frozen:1", "busy-heartbeats:1", "forks:1"}
            assert removed_since(updates, client) == gone
        finally:
            child.kill()
        members["frozen"].resume()
        eventually(lambda: "frozen:1" in client.get_supervisors("demo").addresses)


def test_a_killed_member_leaves_long_before_its_ttl(own_service, member):
    service = own_service(warm=False)
    process = member(sys.executable, service.env, "killed:1", "pings=True, ttl=600")
    with service.client() as client:
        let_pass(service, 7)
        process.kill()
        let_pass(service, 3)
        assert client.get_supervisors("demo").addresses == ()


@EITHER_GRPC
@pytest.mark.parametrize("fault", [signal.SIGSTOP, signal.SIGUSR2], ids=["frozen", "stuck loop"])
def test_a_member_moves_before_its_replicas_lease_ends(
    etcd, own_service, member, tmp_path, python, fault
):
    options = {"args": ["--etcd", etcd.url], "warm": False}
    doomed = own_service(env=patched(tmp_path, serve=STUCK_ON_SIGUSR2), **options)
    survivor = own_service(**options)
    env = survivor.env | {"WATCHBILL_SERVER": f"{doomed.address},{survivor.address}"}
    member(python, env, "pings:1")
    with survivor.client() as client, client.watch_members("demo") as updates:
        assert len(next(updates).members) == 1
        os.kill(doomed.pid, fault)
        try:
            eventually(lambda: len(client.get_status().replicas) == 1)
        finally:
            doomed.kill()
        assert removed_since(updates, client) == set()


def test_a_member_outlasts_a_frozen_etcd_under_a_lone_replica(etcd, own_service):
    service = own_service(args=["--etcd", etcd.url], warm=False)
    with service.client() as client, client.register("demo", "pings:1", pings=True) as registration:
        process = psutil.Process(etcd.process.pid)
        before = registration._inner._join.attempt
        process.suspend()
        try:
            eventually(lambda: registration._inner._join.attempt > before)
        finally:
            process.resume()
        registration.mark_ready()
        assert client.get_supervisors("demo").addresses == ("pings:1",)


def test_a_link_that_is_down_for_less_than_the_ttl_shows_no_change(own_service):
    service = own_service(warm=False)
    with (
        Relay(int(service.address.rpartition(":")[2])) as relay,
        Client(f"127.0.0.1:{relay.server_address[1]}", token=service.token, ca=service.ca) as far,
        far.register("demo", "pings:1", pings=True, ttl=30) as registration,
        service.client() as client,
        client.watch_members("demo") as updates,
    ):
        assert len(next(updates).members) == 1
        relay.flowing.clear()
        eventually(lambda: relay.accepted == 2)
        # The replica learns that the old connection has closed well before it sees the new one.
        relay.delay = 1
        relay.flowing.set()
        registration.mark_ready()
        assert removed_since(updates, client) == set()
