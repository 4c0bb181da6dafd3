"""No background work fails in silence."""

import asyncio
import types

import pytest

from tests.services import patched
from tests.support import SLEEP, async_eventually, eventually, is_running
from tests.web.visiting import metric
from watchbill_server.errors import Reason, StoreError
from watchbill_server.telemetry import problems
from watchbill_server.testing import Service
from watchbill_server.util import tasks
from watchbill_server.util.tasks import running

PRETEND = '[clusters.c]\ndriver = "dummy"\nhosts = 10'


def warnings_of(service):
    with service.client() as client:
        return "\n".join(client.get_status().warnings)


@pytest.mark.slow
def test_a_loop_that_keeps_failing_shows_everywhere_until_it_works(own_etcd, own_service):
    etcd = own_etcd(flags=["--max-txn-ops=64"])
    leader = own_service(config=PRETEND, args=["--etcd", etcd.url])
    eventually(lambda: "drives the cluster c" in leader.log())
    other = own_service(config=PRETEND, args=["--etcd", etcd.url])
    with leader.client(app="demo") as client:
        client.request_workers(count=40, command=SLEEP)
        cure = "--max-txn-ops=128"
        eventually(lambda: cure in warnings_of(leader) and cure in warnings_of(other))
        assert leader.log().count(cure) == 1
        assert metric(leader, "watchbill_loop_failing", loop="cluster c") == 1
        assert metric(leader, "watchbill_loop_errors_total", loop="cluster c") > 1

        etcd.stop()
        etcd.flags.clear()
        etcd.start()
        eventually(lambda: {node.state for node in client.list_nodes()} == {"ready"})
    eventually(lambda: cure not in warnings_of(leader) + warnings_of(other))
    assert metric(leader, "watchbill_loop_failing", loop="cluster c") == 0


@pytest.mark.parametrize(
    ("error", "raised"), [(KeyError, KeyError), (asyncio.CancelledError, RuntimeError)]
)
async def test_a_task_that_dies_ends_the_block_that_owns_it(error, raised):
    async def dies():
        raise error

    with pytest.raises(raised):
        async with running(asyncio.sleep(600)), running(dies(), asyncio.sleep(600)):
            await asyncio.Future()


def test_a_task_that_dies_ends_the_replica(tmp_path):
    fault = (
        "import asyncio, os\n"
        "from watchbill_server.api.calls import Calls\n"
        "async def supervise(calls):\n"
        f"    while not os.path.exists({str(tmp_path / 'now')!r}):\n"
        "        await asyncio.sleep(0.02)\n"
        "    raise KeyError('injected')\n"
        "Calls.supervise = supervise\n"
    )
    with Service(config=PRETEND, env=patched(tmp_path, serve=fault)) as service:
        (tmp_path / "now").touch()
        eventually(lambda: not is_running(service.pid))
        assert "Stopping after a bug" in service.log() and "injected" in service.log()


FAULTY_POLLS = """
import asyncio, os
from watchbill_server.controllers.cluster import poller
from watchbill_server.drivers import DriverError, dummy

async def observe(driver, known, real=dummy.DummyDriver.observe):
    if os.path.exists("{folder}/fail once"):
        os.remove("{folder}/fail once")
        raise DriverError("injected")
    while os.path.exists("{folder}/hang"):
        await asyncio.sleep(0.02)
    return await real(driver, known)

dummy.DummyDriver.observe, poller._OVERDUE_AFTER = observe, 2
"""


def test_one_failed_poll_writes_nothing_and_one_that_hangs_is_reported(own_service, tmp_path):
    env = patched(tmp_path, serve=FAULTY_POLLS.format(folder=tmp_path))
    service = own_service(config=f"{PRETEND}\nstart_delay = 600", env=env)

    def polls():
        name = "watchbill_scheduler_duration_seconds_count"
        return metric(service, name, operation="observe", outcome="ok")

    with service.client(app="demo") as client:
        [node] = client.request_workers(command=SLEEP).nodes
        eventually(lambda: client.get_node(node.id).scheduler_reason)
        with client.watch_nodes() as updates:
            next(updates)
            (tmp_path / "fail once").touch()
            eventually(lambda: "injected" in service.log())
            answered = polls()
            eventually(lambda: polls() > answered + 1)
            client.release_worker(node.id, no_wait=True)
            assert next(updates).nodes[0].reason == "released"
        (tmp_path / "hang").touch()
        eventually(lambda: "The scheduler of the cluster c does not answer" in warnings_of(service))
        (tmp_path / "hang").unlink()
        eventually(lambda: not warnings_of(service))


async def test_a_loop_whose_steps_are_slow_to_fail_is_reported(monkeypatch):
    now, steps = [0.0], []
    clock = types.SimpleNamespace(monotonic=lambda: now[0])
    monkeypatch.setattr(tasks, "time", clock)
    monkeypatch.setattr(problems, "time", clock)

    async def step():
        now[0] += 30
        steps.append(problems.current())
        raise StoreError(Reason.STORE_UNAVAILABLE, "Too slow.")

    async with running(tasks.forever("slow", step)):
        await async_eventually(lambda: len(steps) > 3)
    problems.clear("slow")
    assert "(slow). Too slow." in "".join(steps[3])
