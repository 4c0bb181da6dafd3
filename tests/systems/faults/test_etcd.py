"""etcd's bad days."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import is_running
from tests.systems.faults import traps
from tests.systems.faults.network import ETCD, REPLICAS, both_ways
from tests.systems.faults.scenes import (
    APP,
    assert_untouched,
    collect,
    shows,
    start_worker,
    starts,
    until,
)
from watchbill import UnavailableError


def test_without_a_quorum_lists_are_stale_or_unavailable_and_no_node_stops(start_rig):
    rig = start_rig(settings='lost_after = "20s"\norphan_grace = "20s"')
    client = rig.client()
    rig.enter_context(client.register(APP, "head:1", state="ready"))
    nodes = [start_worker(rig, client, f"healthy-{number}") for number in range(2)]
    watches = [collect(rig.client(replica).watch_supervisors(APP)) for replica in REPLICAS]

    for member in ETCD[:2]:
        rig.daemons[member].kill()
    until(lambda: all(lists[-1].stale for lists in watches))
    # Each refusal takes 4 s or more, so together they outlast both timers.
    for replica in REPLICAS * 2:
        with pytest.raises(UnavailableError, match="etcd"):
            rig.client(replica, outage_timeout=0).get_supervisors(APP)
    assert all(is_running(node.pid) for node in nodes)

    for member in ETCD[:2]:
        rig.daemons[member].start()
    until(lambda: all(shows(lists, "head:1") for lists in watches))
    assert_untouched(rig, client, [*nodes, start_worker(rig, client, "healthy-2")])
    assert all(told.addresses == ("head:1",) for lists in watches for told in lists)


@pytest.mark.parametrize(("end", "undo"), [("kill", "start"), ("freeze", "thaw")])
def test_a_new_leader_drops_no_member_and_stops_no_node(rig, end, undo):
    client = rig.client()
    rig.enter_context(client.register(APP, "head:1", state="ready"))
    before = start_worker(rig, client, "healthy-0")
    watches = [collect(rig.client(replica).watch_supervisors(APP)) for replica in REPLICAS]

    leader = until(rig.etcd_leader)
    getattr(rig.daemons[leader], end)()
    meanwhile = start_worker(rig, client, "healthy-1")
    assert until(lambda: rig.etcd_leader([member for member in ETCD if member != leader]))
    getattr(rig.daemons[leader], undo)()

    rig.enter_context(client.register(APP, "head:2", state="ready"))
    until(lambda: all(shows(lists, "head:1", "head:2") for lists in watches))
    assert all(told.stale or "head:1" in told.addresses for lists in watches for told in lists)
    assert_untouched(rig, client, [before, meanwhile])


def test_compaction_while_a_watch_is_cut_brings_a_fresh_list_with_its_removals(rig):
    cut, other = REPLICAS[:2]
    client = rig.client(other)
    with client.register(APP, "gone:1", state="ready") as leaving:
        lists = collect(rig.client(cut).watch_supervisors(APP))
        assert shows(lists, "gone:1")
        with rig.network.refusing(both_ways([cut], ETCD)):
            until(lambda: lists[-1].stale)
            leaving.close()
            rig.enter_context(client.register(APP, "new:1", state="ready"))
            until(rig.compact)
    until(lambda: shows(lists, "new:1"))
    assert all(told.addresses for told in lists)


@pytest.mark.parametrize("action", ["lose_answer", "land_late"])
def test_a_write_of_unknown_outcome_takes_effect_once(rig, action):
    for step in traps.WRITES:
        rig.traps.set(step, action)
    client = rig.client()
    with client.register(APP, "head:1", state="ready"):
        node = start_worker(rig, client, "healthy-0")
        until(lambda: starts(rig, node.request_id))
        fresh = client.reconstruct_worker(APP, node.id)
        until(lambda: fresh.pid in starts(rig, node.request_id))
        assert [one.state for one in client.release_worker(APP, node.id)] == ["finished"]
        assert client.get_supervisors(APP).addresses == ("head:1",)
    assert all(map(rig.traps.caught, traps.WRITES))
    until(lambda: not (rig.scheduler.jobs() or client.list_jobs()))
    assert [one.incarnation for one in client.list_nodes(APP, include_ended=True)] == [2]
    assert starts(rig, node.request_id) == [node.pid, fresh.pid]


def test_a_member_is_kept_while_it_moves_on_from_a_write_that_timed_out(rig):
    first, *slow = REPLICAS
    member = rig.enter_context(rig.client().register(APP, "head:1"))
    lists = collect(rig.client(first).watch_supervisors(APP, include_starting=True))
    for replica in slow:
        rig.daemons[replica].freeze()
    rig.traps.set("member", "time_out")
    member.mark_ready()
    assert rig.traps.caught("member") == first
    rig.enter_context(rig.client(first).register(APP, "head:2"))
    until(lambda: shows(lists, "head:1", "head:2"))
    assert all(told.stale or "head:1" in told.addresses for told in lists)


def test_requests_are_taken_although_every_replica_has_lost_its_lease(rig):
    client = rig.client()
    for number in range(3):
        with ThreadPoolExecutor() as pool:
            assert any([*pool.map(rig.end_lease, until(rig.leases))])
        assert_untouched(rig, client, [start_worker(rig, client, f"healthy-{number}")])
