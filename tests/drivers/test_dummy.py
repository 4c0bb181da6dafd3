from collections import Counter
from pathlib import Path

import pytest

from watchbill._shared.toml import check_table
from watchbill_server.drivers.dummy.driver import DummyDriver, DummyOptions
from watchbill_server.drivers.interface import DriverError, Job, JobState, RefusedError, Site

QUEUED, RUNNING, ENDED, UNKNOWN = JobState


class Cluster:
    def __init__(self, **options):
        self.now = 0
        site = Site("sim", "wb-", Path(), check_table(DummyOptions, options), {})
        self.driver = DummyDriver(site, clock=lambda: self.now)
        self.handles = []

    async def submit(self, count=1, **fields):
        for _ in range(count):
            job = Job(f"wb-{len(self.handles)}", "app", "default", "", **fields)
            self.handles.append(await self.driver.submit(job))

    async def observe(self):
        by_handle = {seen.handle: seen for seen in await self.driver.observe(self.handles)}
        return [by_handle[handle] for handle in self.handles]

    async def states(self):
        return [seen.state for seen in await self.observe()]


async def test_jobs_fill_the_hosts_and_then_wait_their_turn():
    cluster = Cluster(hosts=2, slots=2, host_pattern="n{n}.sim", job_pattern="{n}")
    await cluster.submit(cpu=2)
    await cluster.submit(3, cpu=0.5)
    seen = await cluster.observe()
    assert [s.handle.job_id for s in seen] == ["1", "2", "3", "4"]
    assert [s.hosts for s in seen] == [("n1.sim",), ("n2.sim",), ("n2.sim",), ()]
    assert seen[3].scheduler_reason == "waiting for free slots"
    await cluster.driver.cancel(cluster.handles[0])
    assert await cluster.states() == [ENDED, RUNNING, RUNNING, RUNNING]


def numbers(observation):
    return [int(host.removeprefix("host-")) for host in observation.hosts]


@pytest.mark.parametrize(
    ("fields", "hosts"),
    [
        ({"size": 5}, [1, 1, 1, 2, 2]),
        ({"size": 3, "per_host": 1}, [1, 2, 3]),
        ({"size": 5, "per_host": 4}, [2, 2, 2, 2, 3]),
        ({"size": 2, "per_host": 9}, [1, 1]),
        ({"size": 3, "gpus": 1}, [1, 1, 2]),
        ({"size": 3, "cpu": 2, "preferred_hosts": ("nowhere", "host-3", "host-3")}, [3, 3, 1]),
        ({"cpu": 4, "preferred_hosts": ("host-1",)}, [2]),
        ({"account": "a", "qos": "q", "preemptible": True, "resources": {"r": "1"}}, [1]),
    ],
)
async def test_where_ranks_go_before_and_after_adoption(fields, hosts):
    before, after = (Cluster(hosts=3, slots=4, gpus=2) for _ in range(2))
    await before.submit()
    await before.submit(**fields)
    after.handles = before.handles
    assert numbers((await before.observe())[1]) == hosts
    assert numbers((await after.observe())[1]) == hosts


async def test_a_set_that_waits_holds_nothing():
    cluster = Cluster(hosts=3, slots=2)
    await cluster.submit(2, size=4)
    assert await cluster.states() == [RUNNING, QUEUED]
    assert [host.free_cpu for host in await cluster.driver.hosts()] == [0, 0, 2]
    await cluster.driver.cancel(cluster.handles[0])
    assert numbers((await cluster.observe())[1]) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"cpu": 2.5}, "cpu"),
        ({"gpus": 9}, "gpus"),
        ({"size": 7}, "count"),
        ({"size": 4, "per_host": 1}, "count"),
        ({"size": 3, "per_host": 3}, "per_host"),
    ],
)
def test_what_could_never_be_placed_is_refused(fields, named):
    with pytest.raises(RefusedError, match=f"^{named}: "):
        Cluster(hosts=3, slots=2).driver.render(Job("wb-a", "app", "default", "", **fields))


async def test_an_adopted_job_that_no_longer_fits_ends_and_blocks_no_other():
    before, after = Cluster(hosts=4), Cluster(hosts=1)
    await before.submit(size=2, per_host=1)
    await before.submit(preferred_hosts=("host-4",))
    after.handles = before.handles
    assert [(seen.reason, seen.hosts) for seen in await after.observe()] == [
        ("host_failed", ()),
        ("", ("host-1",)),
    ]


async def test_delays_and_walltime():
    cluster = Cluster(start_delay="2s", stop_delay=3, submit_delay="0s")
    await cluster.submit(2, walltime=10)
    assert await cluster.states() == [QUEUED, QUEUED]
    cluster.now = 2
    assert await cluster.states() == [RUNNING, RUNNING]
    await cluster.driver.cancel(cluster.handles[0])
    assert await cluster.states() == [RUNNING, RUNNING]
    cluster.now = 5
    assert await cluster.states() == [ENDED, RUNNING]
    cluster.now = 12
    assert [seen.reason for seen in await cluster.observe()] == ["cancelled", "walltime"]


async def test_a_refused_job_does_not_exist_but_an_ambiguous_one_does():
    driver = Cluster(refuse_every=2, ambiguous_every=3).driver
    await driver.submit(Job("wb-a", "app", "default", ""))
    with pytest.raises(RefusedError):
        await driver.submit(Job("wb-b", "app", "default", ""))
    with pytest.raises(DriverError) as lost:
        await driver.submit(Job("wb-c", "app", "default", ""))
    assert not isinstance(lost.value, RefusedError)
    assert [seen.handle.tag for seen in await driver.observe([])] == ["wb-a", "wb-c"]


async def test_scripted_failures_and_unknown_states():
    cluster = Cluster(fail_every=2, fail_after="9s", unknown_every=3, unknown_for="4s")
    await cluster.submit(3)
    assert await cluster.states() == [RUNNING, RUNNING, UNKNOWN]
    cluster.now = 9
    assert await cluster.states() == [RUNNING, ENDED, RUNNING]


async def test_a_job_that_fails_at_once_is_never_seen_running():
    cluster = Cluster(fail_every=1)
    await cluster.submit()
    assert await cluster.states() == [QUEUED]
    assert [(s.state, s.exit_code) for s in await cluster.observe()] == [(ENDED, 1)]


async def test_a_new_driver_adopts_ten_thousand_jobs():
    before, after = Cluster(hosts=1000), Cluster(hosts=1000, start_delay="1h")
    await before.submit(10_000)
    after.handles = before.handles.copy()
    assert await after.observe() == await before.observe()
    await after.submit()
    assert after.handles[-1].job_id == "job-10001"
    assert Counter(await after.states()) == {RUNNING: 8000, QUEUED: 2001}


@pytest.mark.parametrize(
    "options", [{"hosts": 0}, {"host_pattern": "node"}, {"start_delay": -1}, {"slot": 2}]
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Cluster(**options)
