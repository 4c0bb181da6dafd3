"""A client that never reads, or floods, delays no other."""

import collections
import contextlib
import itertools
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.access.wire import Wire
from tests.access.world import APP, fresh_name
from tests.support import SLEEP, eventually
from watchbill_server import limits

# Without these, gRPC would read megabytes ahead on the client's behalf.
NO_READING_AHEAD = (("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))


def do_the_whole_job(world):
    app = fresh_name()
    with (
        world.service.client(token=world.tokens["launch"]) as client,
        client.watch_supervisors(app) as lists,
    ):
        assert next(lists).addresses == ()
        with client.register(app, "a:1", state="ready"):
            assert next(lists).addresses == ("a:1",)
        assert next(lists).addresses == ()
        client.release_worker(client.request_worker(app, command=SLEEP).id)


def test_a_watcher_that_never_reads_is_owed_one_update_and_no_queue(world, wire):
    app, rounds, reader = fresh_name(), 12, world.new_token("read")
    watch = "ClusterService.WatchMembers"
    labels = {"k": "x" * (limits.LABEL_BYTES - 3)}
    with Wire(world.service, *NO_READING_AHEAD) as slow:
        resumed, stuck = (slow.open(watch, reader.token).send(app=app) for _ in range(2))
        prompt = wire.open(watch).send(app=app)
        for stream in (resumed, stuck, prompt):
            stream.read()
        members, seen = [], 0
        for _ in range(rounds):
            for _ in range(10):
                join = {"app": app, "address": f"{fresh_name()}:1", "labels": labels}
                join["ttl"] = {"seconds": 600}
                members.append(wire.open("ClusterService.Register").send(join=join))
            while seen < len(members):
                seen += len(prompt.read().members)
        do_the_whole_job(world)

        updates = []
        while sum(updates) < len(members):
            updates.append(len(resumed.read().members))
        assert updates[-1] > len(members) / 2

        prompt.call.cancel()
        world.client.revoke_token(reader.info.name)
        eventually(lambda: world.client.get_status().watch_count == 0)
        assert stuck.ending() == "TOKEN_INVALID"


def test_a_log_reader_that_never_reads_holds_up_neither_the_node_nor_other_readers(world):
    client, size = world.client, 64 * 2**20
    script = f"trap 'head -c {size} /dev/zero' USR1; echo; while :; do sleep 0.1; done"
    node = client.request_worker(APP, command=["sh", "-c", script], queue="local/default")
    with Wire(world.service, *NO_READING_AHEAD) as slow:
        stuck = slow.open("ClusterService.StreamLogs").send(node=node.id, follow=True)
        stuck.read()
        os.kill(node.pid, signal.SIGUSR1)
        eventually(lambda: any(client.stream_logs(node.id, offset=size)))
        do_the_whole_job(world)
        client.release_worker(node.id)

        chunks = [stuck.read()]
        while chunks[-1].offset + len(chunks[-1].data) <= size:
            chunks.append(stuck.read())
        assert sum(len(chunk.data) for chunk in chunks) == size


def calls(wire, token):
    rpc = "ClusterService.GetSupervisors"
    # Calls with no app are charged and never wait for etcd, so a slow machine outruns the rate too.
    for app in itertools.cycle([APP, "", "", ""]):
        for call in [wire.open(rpc, token).send(app=app) for _ in range(15)]:
            yield call.outcome()


def unknown_tokens(wire, _):
    return calls(wire, "wb_unknown")


def changes_of_state(wire, token):
    stream = wire.open("ClusterService.Register", token)
    stream.send(join={"app": "noisy", "address": "a:1"})
    while True:
        for number in range(100):
            stream.send(state=1 + number % 2)
        for _ in range(100):
            stream.read()
            yield "OK"


@contextlib.contextmanager
def flooding(outcomes):
    """Gives the count of each outcome so far."""
    counts, enough = collections.Counter(), threading.Event()

    def flood():
        while not enough.is_set():
            counts[next(outcomes)] += 1

    with ThreadPoolExecutor() as threads:
        running = threads.submit(flood)
        try:
            yield counts
        finally:
            enough.set()
            running.result()


@pytest.mark.parametrize(
    ("flood", "outcome"),
    [(calls, "RATE_LIMITED"), (unknown_tokens, "TOKEN_INVALID"), (changes_of_state, "OK")],
)
def test_others_get_on_during_a_flood(tight, tight_wire, flood, outcome):
    with flooding(flood(tight_wire, tight.new_token("member").token)) as counts:
        before = eventually(lambda: counts[outcome], timeout=60)
        do_the_whole_job(tight)
        eventually(lambda: counts[outcome] > before)
