import dataclasses
import os
import signal

import psutil
import pytest

from tests.controllers.cluster.world import World
from tests.support import SLEEP, eventually, is_running, run_cli
from tests.workers import marking, starts
from watchbill_server.config import load_config
from watchbill_server.controllers.restore import begin_epoch
from watchbill_server.drivers import JobState, Observation, Wait
from watchbill_server.model import node_state

HOUR = {"seconds": 3600}


def ready_slots(client, count):
    eventually(lambda: client.get_queue().warm_slots == count)
    return {int(job.job_id) for job in client.list_jobs() if job.warm}


def test_a_slot_serves_one_node_is_replaced_and_ends_with_the_service(own_service, tmp_path):
    service = own_service(warm=True)
    with service.client(app="demo") as client:
        first = ready_slots(client, 2)
        assert not any("WATCHBILL_TOKEN" in psutil.Process(pid).environ() for pid in first)
        assert (client.get_queue().used_nodes, client.get_status().clusters[0].warm_slots) == (2, 2)
        assert " 2/2 " in run_cli(service, "clusters").stdout

        client.apply_app(supervisor={"command": marking(tmp_path / "starts", *SLEEP)})
        client.wait_app(timeout=30)
        [node] = client.list_nodes()
        assert int(node.job_id) in first
        kinds = [event.kind for event in client.watch_events(follow=False)]
        assert [kind for kind in kinds if "acquir" in kind] == [
            "acquiring_supervisor",
            "supervisor_acquired",
            "control_acquired",
        ]
        second = ready_slots(client, 2)
        assert first - second == {int(node.job_id)}

        victim = second.pop()
        os.kill(victim, signal.SIGKILL)
        eventually(lambda: victim not in ready_slots(client, 2))
        last = ready_slots(client, 2)
        service.kill()
        service.start()
        assert ready_slots(client, 2) == last
    service.stop()
    assert not any(map(is_running, last))
    assert is_running(node.pid)
    assert starts(tmp_path / "starts") == 1


def warm_world(**options):
    world = World(warm=2, **options)
    world.settle()
    assert len(world.runners) == 2
    return world


@pytest.mark.parametrize(
    ("asked", "fits"),
    [
        ({}, True),
        ({"cpu": 0.5, "memory_bytes": 100, "walltime": {"seconds": 60}}, True),
        ({"cpu": 3}, False),
        ({"memory_bytes": 2000}, False),
        ({"gpus": 1}, False),
        ({"account": "other"}, False),
        ({"image": "other"}, False),
        ({"walltime": HOUR}, False),
        ({"preferred_hosts": ["elsewhere"]}, False),
        ({"together": True}, False),
    ],
)
def test_a_slot_is_used_only_if_it_fits(asked, fits):
    world = warm_world(cpu=2, memory_bytes=1000, account="lab", walltime=HOUR)
    [record] = world.request(**{"account": "lab", "walltime": {"seconds": 3000}, **asked})
    assert record.node.state == (node_state.READY if fits else node_state.PENDING)


def test_slots_give_way_to_a_request_that_needs_their_quota_and_come_back():
    world = warm_world()
    world.request(3, together=True)
    world.settle(step=10)
    assert [record.node.state for record in world.nodes()] == [node_state.READY] * 3
    assert not world.state.slots_by_cluster["c"]
    world.release(world.nodes()[0])
    world.settle(step=10)
    assert len(world.state.slots_by_cluster["c"]) == 2


def test_slots_give_way_to_a_node_that_waits_in_the_scheduler():
    world = warm_world()
    world.request(cpu=2)
    world.reconcile()
    world.submit(*world.observed.submitting)
    for _ in range(8):
        world.now += 10
        world.poll()
        world.reconcile()
    assert (len(world.queued()), world.runners) == (1, {})


@pytest.mark.parametrize(
    ("wait", "seconds", "left"),
    [
        (Wait.HOLD, 200, "abc"),
        (Wait.RESOURCES, 200, "c"),
        (Wait.QUOTA, 10, ""),
        (Wait.UNKNOWN, 10, "c"),
        (Wait.UNKNOWN, 200, ""),
    ],
)
def test_only_slots_that_could_be_in_a_queued_jobs_way_give_way(wait, seconds, left):
    world = World(warm=1, queues="abc")
    world.settle()
    world.observed.queues_by_host = [{"c/a", "c/b"}, {"c/c"}]
    world.request(cpu=2, queue="a")
    world.reconcile()
    world.submit(*world.observed.submitting)
    [job_id] = world.queued()
    world.scheduler[job_id] = dataclasses.replace(world.scheduler[job_id], waits_for=wait)
    world.now += seconds
    for _ in range(6):
        world.poll()
        world.reconcile()
    slots = [row.value for row in world.state.slots_by_cluster["c"].values()]
    assert sorted(job.queue[-1] for job in slots if not job.slot.retiring) == list(left)


def test_a_long_line_in_one_queue_keeps_nobody_from_the_slots_of_another():
    world = World(limit=500, warm=1, queues="ab")
    world.settle()
    world.request(400, cpu=2, queue="a")
    assert world.request(app="other", queue="b")[0].node.state == node_state.READY


@pytest.mark.parametrize(
    ("then", "state"), [("accepted", node_state.READY), ("over quota", node_state.FAILED)]
)
def test_slots_give_way_to_a_node_that_the_schedulers_quota_refuses(then, state):
    world = warm_world()
    world.request(cpu=2)
    for _ in range(12):
        for tag in sorted(world.observed.submitting):
            world.submit(tag, "over quota" if world.runners else then)
        world.now += 10
        world.poll()
        world.reconcile()
        if world.queued() or not world.live_nodes():
            break
    assert world.runners == {}
    world.settle()
    assert [record.node.state for record in world.nodes()] == [state]


def test_a_slot_whose_runner_never_calls_is_reported_lost():
    world = World(warm=1)
    world.reconcile()
    world.submit(*world.observed.submitting)
    [(job_id, seen)] = world.scheduler.items()
    world.scheduler[job_id] = Observation(seen.handle, JobState.RUNNING)
    for _ in range(2):
        world.poll()
        world.reconcile()
    world.now += 301
    [(_, outcome)] = world.plan().lost_slots.values()
    assert "never called" in outcome.cause.message


def test_slots_end_when_their_queue_is_idle_and_return_with_the_next_node():
    world = warm_world()
    world.settle(step=300)
    assert world.scheduler == {}
    world.request()
    world.settle()
    assert len(world.state.slots_by_cluster["c"]) == 2


def test_slots_are_renewed_before_their_walltime_runs_low():
    world = warm_world(walltime=HOUR)
    first = set(world.runners)
    world.settle(step=50)
    world.settle()
    assert len(world.runners.keys() - first) == len(world.runners) == 2


def test_a_slot_from_before_a_restore_takes_no_node_since_it_may_have_one():
    world = warm_world()
    assert all(map(world.commit, list(begin_epoch(world.state, "next", world.now))))
    assert world.request()[0].node.state == node_state.PENDING
    assert [row.value.unrecorded for row in world.state.jobs.rows.values()] == [True, True]


def test_slots_that_the_scheduler_refuses_are_logged_and_retried_with_backoff(own_service):
    config = '[clusters.c]\ndriver = "dummy"\nrefuse_every = 1\n[clusters.c.queues.q]\nwarm = 1'
    service = own_service(config=config)
    eventually(lambda: "the next comes in 2 s" in service.log())
    assert "the next comes in 1 s. 'The scheduler refused its job" in service.log()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("warm = -1", "warm.count"),
        ("warm = { cuont = 1 }", "did you mean 'count'"),
        ("max_cpu = 2\nwarm = { count = 1, cpu = 4 }", "warm.cpu is above max_cpu"),
        ('total_memory = "1G"\nwarm = 1', "give warm.memory"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, keys, words):
    path = tmp_path / "config.toml"
    path.write_text(f'[clusters.c]\ndriver = "local"\n[clusters.c.queues.q]\n{keys}')
    with pytest.raises(ValueError, match=words):
        load_config(path)
