"""Which hosts a pool needs."""

import math

from watchbill_server.scheduling.growth import Need, Shape, forecast, why_never
from watchbill_server.scheduling.placement import Demand, Room
from watchbill_server.store.indexes.placements import PARTS_OF_A_CPU as CPU

EIGHT = Shape(fixed=(8 * CPU, 0, 0))


def room(name, free=8, **rest):
    return Room(name, (8 * CPU, 0, 0), (free * CPU, 0, 0), **rest)


def cpus(needs, rooms=(), allowed=50):
    return [host.total[0] // CPU for _, host in forecast(needs, rooms, allowed).new]


def test_a_host_of_no_fixed_size_is_as_large_as_its_nodes_need():
    assert cpus([Need(Demand(1), 100, Shape())]) == [32, 32, 32, 4]
    assert cpus([Need(Demand(1), 10, Shape(most_ranks=8))]) == [8, 2]
    assert cpus([Need(Demand(48), 2, Shape())]) == [48, 48]
    assert cpus([Need(Demand(1, size=40), 1, Shape())]) == [20, 20]
    assert cpus([Need(Demand(1, size=80, per_host=40), 1, Shape())]) == [40, 40]
    shape = Shape(most=(math.inf, 10, 4), longest_walltime=150)
    [(_, first), _] = forecast([Need(Demand(1, 3, 1, walltime=100), 4, shape)], [], 9).new
    assert (first.total, first.walltime) == ((3 * CPU, 9, 3), 150)


def test_hosts_that_are_there_or_on_their_way_come_first_and_the_rest_are_unused():
    rooms = [room("joined", 2), room("queued"), room("later")]
    result = forecast([Need(Demand(1), 9, EIGHT)], rooms, 5)
    assert (result.new, result.used, result.is_short) == ([], {"joined", "queued"}, False)
    result = forecast([Need(Demand(1), 99, EIGHT)], rooms, 1)
    assert (len(result.new), result.is_short) == (1, True)


def test_a_host_of_another_kind_or_with_too_little_time_is_of_no_use():
    rooms = [room("other", kind="gpu"), room("late", walltime=1000, time_left=50)]
    assert cpus([Need(Demand(1, walltime=60), 1, EIGHT)], rooms) == [8]
    assert cpus([Need(Demand(1), 1, EIGHT)], rooms) == [8]
    assert cpus([Need(Demand(1, walltime=40), 1, EIGHT)], rooms) == []


def test_a_set_keeps_the_hosts_that_it_waits_for_and_gets_none_that_cannot_complete_it():
    need = Need(Demand(1, size=16), 1, EIGHT)
    assert forecast([need], [room("busy", 0), room("idle")], 0).used == {"busy", "idle"}
    result = forecast([need], [room("other", kind="gpu")], 1)
    assert (result.new, result.is_short) == ([], True)
    assert why_never(need, max_hosts=1) == "together they hold 8 of its 16 ranks"


def test_nodes_whose_hosts_fail_leave_max_hosts_to_others():
    needs = [Need(Demand(1, kind="bad"), 99, EIGHT, is_failing=True), Need(Demand(1), 99, EIGHT)]
    assert [host.kind for _, host in forecast(needs, [], 3).new] == ["bad", "", ""]
