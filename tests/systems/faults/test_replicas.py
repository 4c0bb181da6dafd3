"""Several replicas as one service."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import is_running
from tests.systems.faults import commands
from tests.systems.faults.checks.nodes import limits
from tests.systems.faults.history import History, Recorder
from tests.systems.faults.network import ETCD, REPLICAS, WORKERS, both_ways
from tests.systems.faults.observer import Observer
from tests.systems.faults.rig import LIMIT, address_of, repeating
from tests.systems.faults.scenes import (
    APP,
    assert_untouched,
    collect,
    others,
    record_worker,
    shows,
    start_worker,
    starts,
    until,
)
from tests.systems.faults.traps import STEPS
from watchbill import AuthenticationError


def test_any_replica_serves_any_call(rig):
    clients = [rig.client(replica) for replica in REPLICAS]
    for turn in range(3):
        first, second, third = clients[turn:] + clients[:turn]
        with first.register(APP, f"head:{turn + 1}", state="ready") as member:
            assert second.get_supervisors(APP).addresses == (member.address,)
        node = start_worker(rig, first, f"healthy-{turn}")
        assert start_worker(rig, second, node.request_id).id == node.id
        assert [job.node_ids for job in third.list_jobs() if node.id in job.node_ids] == [
            (node.id,)
        ]
        fresh = second.reconstruct_worker(APP, node.address)
        assert (fresh.address, fresh.incarnation) == (node.address, 2)
        assert third.release_worker(APP, node.id)[0].state == "finished"
        assert first.list_nodes(APP) == [] and not is_running(fresh.pid)

        token = first.create_token(f"reader{turn}", "read").token
        reader = rig.client(REPLICAS[turn - 1], token=token)
        assert reader.get_supervisors(APP).addresses == ()
        second.revoke_token(f"reader{turn}")
        with pytest.raises(AuthenticationError):
            reader.get_supervisors(APP)


def test_each_replica_takes_over_live_jobs_in_turn(rig):
    client = rig.client()
    nodes = [start_worker(rig, client, f"healthy-{number}") for number in range(3)]
    jobs = rig.scheduler.jobs()
    for _ in range(2):
        rig.daemons[rig.driver()].kill()
        killed = [replica for replica in REPLICAS if not rig.daemons[replica].pid]
        until(lambda killed=killed: rig.driver() not in killed)
        client.release_worker(APP, start_worker(rig, client, f"healthy-after-{len(killed)}").id)
        assert_untouched(rig, client, nodes)
    until(lambda: rig.scheduler.jobs() == jobs)
    client.delete_app(APP)
    assert not rig.scheduler.jobs() and not any(is_running(node.pid) for node in nodes)


def test_logs_are_followed_through_any_replica_as_the_runner_moves(rig):
    holder = rig.driver()
    node = start_worker(rig, rig.client(), "talking-0")
    logs = [collect(rig.client(one).stream_logs(node.id, follow=True)) for one in REPLICAS]

    def until_all_grow():
        lengths = [len(log) + 5 for log in logs]
        until(lambda: all(len(log) > length for log, length in zip(logs, lengths, strict=True)))

    until_all_grow()
    with rig.network.refusing(both_ways([WORKERS], [holder])):
        until_all_grow()
    for replica in others(holder):
        rig.daemons[replica].kill()
        rig.daemons[replica].start()
        rig.until_serving(replica)
    until_all_grow()
    rig.client().release_worker(APP, node.id)
    whole = b"".join(chunk.data for chunk in rig.client().stream_logs(node.id))
    assert whole.split()[:15] == [b"%d" % number for number in range(15)]
    until(lambda: all(b"".join(chunk.data for chunk in log) == whole for log in logs))


def test_a_replica_that_was_frozen_past_its_term_writes_nothing(rig):
    deposed = rig.driver()
    client = rig.client(*others(deposed))
    rig.traps.set("job", "freeze_before")
    record_worker(rig, client, "healthy-0")
    node = start_worker(rig, client, "healthy-0")
    assert rig.traps.caught("job") == deposed and rig.driver(*others(deposed)) != deposed

    rig.daemons[deposed].thaw()
    until(lambda: "In touch with etcd again" in rig.daemons[deposed].said())
    assert "Submitted" not in rig.daemons[deposed].said()
    assert [job.job_id for job in client.list_jobs()] == [*rig.scheduler.jobs()] == [node.job_id]
    assert_untouched(rig, rig.client(deposed), [node])


def test_a_job_that_a_deposed_replica_submits_late_runs_nothing(rig):
    deposed = rig.driver()
    client = rig.client(*others(deposed))
    rig.traps.set("submit", "freeze_before")
    node = start_worker(rig, client, "healthy-0")
    assert rig.traps.caught("submit") == deposed

    rig.daemons[deposed].thaw()
    until(lambda: "In touch with etcd again" in rig.daemons[deposed].said())
    until(lambda: [*rig.scheduler.jobs()] == [node.job_id] and len(client.list_jobs()) == 1)
    assert_untouched(rig, client, [node])


@pytest.mark.parametrize("action", ["crash_after", "freeze_after"])
def test_a_replica_stopped_amid_its_submits_spoils_no_job_and_adds_none(rig, action):
    stopped = rig.driver()
    client = rig.client(*others(stopped))
    rig.traps.set("spawn", action)
    with repeating(Observer(rig, Recorder(rig.folder, "observer")).look, 0.02):
        client.request_workers(APP, 3, **commands.request(rig.folder, "healthy-0"))
        until(lambda: len(starts(rig, "healthy-0")) == 3)
        rig.daemons[stopped].thaw()
        start_worker(rig, rig.client(stopped), "healthy-1")
    seen = {job for event in History(rig.folder).read()("jobs") for job in event.ids}
    assert rig.traps.caught("spawn") == stopped
    assert seen <= {node.job_id for node in client.list_nodes(APP)}


def test_a_command_starts_once_through_a_crash_at_every_step(rig):
    for step in STEPS:
        rig.traps.set(step, "crash_after")
    client = rig.client()
    with client.register(APP, "head:1"):
        node = start_worker(rig, client, "healthy-0")
        assert_untouched(rig, client, [node])
        fresh = client.reconstruct_worker(APP, node.id)
        until(lambda: fresh.pid in starts(rig, node.request_id))
        client.release_worker(APP, node.id)
    assert starts(rig, node.request_id) == [node.pid, fresh.pid]
    # A replica that crashed on spawning the job never finished submitting it.
    assert_untouched(rig, client, [last := start_worker(rig, client, "healthy-1")])
    assert all(map(rig.traps.caught, STEPS))
    until(lambda: [*rig.scheduler.jobs()] == [last.job_id])


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_restarting_every_replica_shows_watchers_no_change(rig, end):
    orders = [REPLICAS[turn:] + REPLICAS[:turn] for turn in range(3)]
    heads = [f"head:{port}" for port in (1, 2, 3)]
    for order, head in zip(orders, heads, strict=True):
        rig.enter_context(rig.client(*order).register(APP, head, state="ready"))
    node = start_worker(rig, rig.client(), "healthy-0")
    watches = [collect(rig.client(*order).watch_supervisors(APP)) for order in orders]

    for replica in REPLICAS:
        getattr(rig.daemons[replica], end)()
        rig.daemons[replica].start()
        rig.until_serving(replica)
    until(lambda: len(rig.leases()) == len(REPLICAS))
    rig.enter_context(rig.client().register(APP, "head:4", state="ready"))
    for lists in watches:
        until(lambda lists=lists: shows(lists, *heads, "head:4"))
        assert len(lists) == 2 and shows(lists[:1], *heads), lists
    assert_untouched(rig, rig.client(), [node])


def test_replicas_that_disagree_say_so_and_keep_the_standing_limit(rig):
    odd, *rest = REPLICAS
    rig.daemons[odd].stop()
    rig.configure(odd, limit=1)
    rig.daemons[odd].start()
    rig.until_serving(odd)
    for replica in REPLICAS:
        [warning] = [w for w in rig.client(replica).get_status().warnings if "disagree" in w]
        assert f"those of {address_of(odd)} differ" in warning
        until(lambda replica=replica: "disagree" in rig.daemons[replica].said())
    nodes = [start_worker(rig, rig.client(odd), f"healthy-{number}") for number in range(2)]

    client = rig.client(odd)
    for replica in rest:
        rig.daemons[replica].stop()
    until(lambda: not any("disagree" in warning for warning in client.get_status().warnings))
    waiting = record_worker(rig, client, "healthy-2")
    until(lambda: "total_nodes = 1" in client.get_node(waiting).message)
    assert_untouched(rig, client, nodes)


def test_a_limit_holds_with_slow_stops_and_fifty_requests_on_two_replicas(rig):
    clients = itertools.cycle(rig.client(replica) for replica in REPLICAS[:2])

    def use_a_worker(number, client):
        node = start_worker(rig, client, f"healthy-{number}")
        until(lambda: starts(rig, node.request_id))
        return client.release_worker(APP, node.id)[0].state

    observer = Observer(rig, Recorder(rig.folder, "observer"))
    with repeating(observer.look, 0.02), ThreadPoolExecutor(50) as pool:
        assert set(pool.map(use_a_worker, range(50), clients)) == {"finished"}
    history = History(rig.folder).read()
    assert [*limits(history)] == []
    assert max(len(event.ids) for event in history("jobs")) == LIMIT
    assert all(len(starts(rig, f"healthy-{number}")) == 1 for number in range(50))


def test_callers_leave_a_replica_that_is_cut_off_from_etcd(rig):
    cut_off = rig.driver()
    client = rig.client(cut_off, *others(cut_off))
    rig.enter_context(client.register(APP, "head:1", state="ready"))
    node = start_worker(rig, client, "healthy-0")
    lists = collect(client.watch_supervisors(APP))
    with rig.network.dropping(both_ways([cut_off], ETCD)):
        fresh = start_worker(rig, client, "healthy-1")
        assert_untouched(rig, client, [node, fresh])
        assert client.release_worker(APP, node.id)[0].state == "finished"
        until(lambda: shows(lists, "head:1"))
    assert all(told.stale or told.addresses == ("head:1",) for told in lists)
