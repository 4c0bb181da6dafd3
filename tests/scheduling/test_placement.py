from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from watchbill_server.scheduling.placement import Demand, Room, hold, place, why_never

CPU = 10**9


def room(name, cpu=4, memory=2**30, gpus=0, used=0, **resources):
    total = (cpu * CPU, memory, gpus)
    free = ((cpu - used) * CPU, memory, gpus)
    return Room(name, total, free, tuple(map(str, range(gpus))), resources)


def hosts_for(demand, *rooms):
    return [host for host, _ in place(demand, rooms)[0]]


DEMANDS = st.builds(
    Demand,
    cpu=st.sampled_from([0.1, 0.5, 1, 3]),
    memory_bytes=st.sampled_from([0, 2**28, 2**30]),
    gpus=st.integers(0, 2),
    size=st.integers(1, 5),
    per_host=st.integers(0, 3),
    resources=st.sampled_from([{}, {"ssd": "yes"}]),
)
POOLS = st.lists(
    st.tuples(st.integers(1, 8), st.integers(0, 4), st.sampled_from(["yes", "no"])), min_size=1
).map(lambda hosts: [room(f"h{n}", c, gpus=g, ssd=s) for n, (c, g, s) in enumerate(hosts)])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(POOLS, st.lists(DEMANDS, max_size=12))
def test_jobs_are_placed_whole_and_no_host_or_gpu_is_overcommitted(idle, demands):
    rooms, given_out, used = idle, [], Counter()
    by_name = {one.name: one for one in idle}
    for demand in demands:
        assert bool(why_never(demand, rooms)) != bool(place(demand, idle)[0])
        ranks, rooms = place(demand, rooms)
        assert len(ranks) in (0, demand.size)
        if demand.per_host and ranks:
            *full, last = Counter(host for host, _ in ranks).values()
            assert set(full) <= {demand.per_host}
            assert last <= demand.per_host
        for host, gpus in ranks:
            assert len(gpus) == demand.gpus
            assert demand.resources.items() <= by_name[host].resources.items()
            given_out += [(host, gpu) for gpu in gpus]
            used.update({(host, kind): need for kind, need in enumerate(demand.amounts)})
    assert len(given_out) == len(set(given_out))
    assert all(amount <= by_name[host].total[kind] for (host, kind), amount in used.items())


def test_the_choice_of_a_host():
    idle, busy, busier = room("idle", cpu=1), room("busy", used=1), room("busier", used=2)
    with_gpus = room("gpu", gpus=1, used=3)
    assert hosts_for(Demand(1), idle, busy, busier, with_gpus) == ["busier"]
    assert hosts_for(Demand(1), idle, with_gpus) == ["idle"]
    assert hosts_for(Demand(1, preferred_hosts=["idle"]), idle, busy) == ["idle"]
    assert hosts_for(Demand(2, preferred_hosts=["idle", "gone"]), idle, busy) == ["busy"]
    assert hosts_for(Demand(1, size=3), idle, busier, busy) == ["busy"] * 3
    assert hosts_for(Demand(1, size=3, per_host=2), idle, busy) == ["busy", "busy", "idle"]
    assert hosts_for(Demand(1, size=2, per_host=4), idle, busier) == ["busier"] * 2


def test_a_waiting_job_holds_what_it_could_use_and_no_more():
    rooms = [room("a", used=1), room("b", used=2), room("small", cpu=1)]
    assert hosts_for(Demand(1), *hold(Demand(4), rooms)) == ["small"]
    _, rooms = place(Demand(1, gpus=1), [room("gpu", gpus=1)])
    assert hosts_for(Demand(2), *hold(Demand(1, gpus=1), rooms)) == ["gpu"]


@pytest.mark.parametrize(
    ("demand", "why"),
    [
        (Demand(1, resources={"ssd": "no"}), "none has ssd=no"),
        (Demand(9), "it needs 9 CPU, and the largest has 8 CPU"),
        (Demand(5, resources={"ssd": "yes"}), "the largest of those with its resources has 4 CPU"),
        (Demand(1, 2**31), "it needs 2 GiB, and the largest has 1 GiB"),
        (Demand(8, gpus=1), "none has its CPUs, memory and GPUs together"),
        (Demand(4, size=4), "together they hold 3 of its 4 ranks"),
        (Demand(1, size=3, per_host=1), "too few can take 1 of its 3 ranks each"),
    ],
)
def test_a_misfit_says_why(demand, why):
    assert why in why_never(demand, [room("a", 8, used=8), room("b", gpus=1, ssd="yes")])
