"""From SIGKILL of a supervisor until a watcher's list is without it.

The supervisor is a registered Python process. The baseline is `etcdctl lease keep-alive`, which
holds a key under etcd's shortest lease, 2 s, until a watch sees the key go. Both are killed at a
random moment between two heartbeats.
"""

import random
import subprocess
import sys
import time
from collections.abc import Iterator

import grpc
from aetcd import rpc

from benchmarks.figures import Figure
from benchmarks.harness import Bench
from benchmarks.rows._baselines import ON_CURRENT_ETCD, Etcd, child, plain_etcd
from watchbill import Client
from watchbill_server.testing import Service

_SHORTEST_LEASE = 2
_SUPERVISOR = """
import signal, watchbill
with watchbill.Client() as client, client.register("bench", "127.0.0.1:8786", state="ready"):
    signal.pause()
"""
_moments = random.Random(0)


def measure(bench: Bench) -> Iterator[Figure]:
    with (
        Service(bench.folder / "service", config=ON_CURRENT_ETCD) as service,
        service.client() as client,
        plain_etcd(bench.folder / "etcd") as etcd,
    ):
        ours, baseline = bench.interleave(
            lambda: _on_watchbill(service, client), lambda: _on_etcd(etcd), runs=11
        )
    against = "a key under etcd's shortest lease (2 s)"
    work = "A killed supervisor leaves a watcher's list"
    yield Figure(work, "s", ours, baseline, against, max_ratio=0.1)


def _kill_between_heartbeats(process: "subprocess.Popen[bytes]") -> float:
    time.sleep(_moments.uniform(0.5, 1.5))
    assert process.poll() is None
    killed_at = time.perf_counter()
    process.kill()
    return killed_at


def _on_watchbill(service: Service, client: Client) -> float:
    with (
        client.watch_supervisors("bench") as lists,
        child([sys.executable, "-c", _SUPERVISOR], env=service.env) as supervisor,
    ):
        next(current for current in lists if current.addresses)
        killed_at = _kill_between_heartbeats(supervisor)
        next(current for current in lists if not current.addresses and not current.stale)
        return time.perf_counter() - killed_at


def _on_etcd(etcd: Etcd) -> float:
    credentials = grpc.ssl_channel_credentials(etcd.ca.read_bytes())
    with grpc.secure_channel(etcd.address, credentials, [("grpc.enable_http_proxy", 0)]) as channel:
        lease = rpc.LeaseStub(channel).LeaseGrant(rpc.LeaseGrantRequest(TTL=1))
        assert lease.TTL == _SHORTEST_LEASE
        rpc.KVStub(channel).Put(rpc.PutRequest(key=b"supervisor", lease=lease.ID))
        watch = rpc.WatchRequest(create_request=rpc.WatchCreateRequest(key=b"supervisor"))
        replies = rpc.WatchStub(channel).Watch(iter([watch]), timeout=60)
        assert next(replies).created
        with child(etcd.etcdctl("lease", "keep-alive", f"{lease.ID:x}")) as supervisor:
            killed_at = _kill_between_heartbeats(supervisor)
            assert next(replies).events[0].type == rpc.Event.DELETE
            return time.perf_counter() - killed_at
