import dataclasses
import os
import signal
import subprocess
import sys
import uuid

import psutil
import pytest

from tests.runner.scripted import ScriptedService
from tests.runner.trees import Tree, is_alive
from tests.support import async_eventually, eventually
from watchbill.runner.process import cgroups
from watchbill.runner.v1 import runner_pb2 as pb
from watchbill_server.drivers.interface import Handle, Job, JobState, RefusedError, Site
from watchbill_server.drivers.local import driver as local


@pytest.fixture
def scripted():
    service = ScriptedService()
    yield service
    service.stop()


@pytest.fixture
def prefix():
    return f"wb-{uuid.uuid4().hex}-"


@pytest.fixture
async def make_driver(tmp_path, prefix):
    drivers = []

    def make(folder="driver"):
        site = Site("local", prefix, tmp_path / folder, None, {}, stop_grace=0.1)
        drivers.append(local.LocalDriver(site))
        return drivers[-1]

    yield make
    for driver in drivers:
        for seen in await driver.observe([]):
            if seen.state is JobState.RUNNING:
                await cancel_until_ended(driver, seen.handle)


@pytest.fixture
def job(prefix, scripted):
    return Job(f"{prefix}1", "app", "default", scripted.ticket())


async def last_observation(driver, handle):
    async def ended():
        (seen,) = await driver.observe([handle])
        return seen.state is JobState.ENDED and seen

    return await async_eventually(ended)


async def cancel_until_ended(driver, handle):
    async def ended():
        await driver.cancel(handle)
        (seen,) = await driver.observe([handle])
        return seen.state is JobState.ENDED and seen

    return await async_eventually(ended)


async def test_an_ended_job_is_described_until_it_is_forgotten(make_driver, job, scripted):
    first = make_driver()
    handle = await first.submit(job)
    scripted.hear("hello")
    await first.cancel(handle)
    ended = await last_observation(first, handle)
    assert ended.exit_code == 128 + signal.SIGTERM
    assert "received SIGTERM" in ended.output
    assert await first.observe([handle]) == [ended]
    assert await first.observe([]) == []
    assert not psutil.pid_exists(int(handle.job_id))
    assert list(first.site.folder.iterdir()) == []


async def test_the_services_token_is_not_inherited(make_driver, job, scripted, monkeypatch):
    monkeypatch.setenv("WATCHBILL_TOKEN", "the-admin-token")
    runner = psutil.Process(int((await make_driver().submit(job)).job_id))
    scripted.hear("hello")
    assert "PATH" in runner.environ()
    assert "the-admin-token" not in runner.environ().values()


async def test_the_services_folder_is_the_commands_but_not_imported_from(
    make_driver, job, scripted, tmp_path, monkeypatch
):
    for name in ("watchbill", "typing", "contextlib"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported by accident')")
    monkeypatch.chdir(tmp_path)
    await make_driver().submit(job)
    scripted.assign("pwd")
    assert scripted.report(pb.PHASE_ENDED).log.decode() == f"{tmp_path}\n"
    scripted.say(dismissal=pb.Dismissal())


async def test_bystanders_are_neither_listed_nor_signalled(make_driver, job):
    driver = make_driver()
    lookalike = [sys.executable, "-c", "input()", "-m", "watchbill.runner", job.tag]
    with subprocess.Popen(lookalike, stdin=subprocess.PIPE, start_new_session=True) as bystander:
        assert await driver.observe([]) == []
        stale = Handle(job.tag, str(bystander.pid))
        await cancel_until_ended(driver, stale)
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


async def test_a_set_is_one_job_and_a_killed_launcher_leaves_nothing(make_driver, job, scripted):
    driver = make_driver()
    handle = await driver.submit(dataclasses.replace(job, size=2, per_host=2))
    hellos = [scripted.hear("hello") for _ in range(2)]
    assert {(h.rank, h.job_id) for h in hellos} == {(0, handle.job_id), (1, handle.job_id)}
    assert [seen.handle for seen in await make_driver("elsewhere").observe([])] == [handle]
    launcher = psutil.Process(int(handle.job_id))
    tree = launcher.children(recursive=True)
    launcher.kill()
    assert (await last_observation(driver, handle)).exit_code == 128 + signal.SIGKILL
    assert (len(tree), list(filter(is_alive, tree))) == (4, [])


@pytest.mark.parametrize("fields", [{"per_host": 2, "size": 3}, {"preemptible": True}])
async def test_what_one_host_cannot_honour_is_refused(make_driver, job, fields):
    driver = make_driver()
    with pytest.raises(RefusedError, match=f"^{next(iter(fields))}: "):
        await driver.submit(dataclasses.replace(job, **fields))
    assert await driver.observe([]) == []


async def test_a_frozen_runner_is_cancelled(make_driver, job, scripted):
    driver = make_driver()
    handle = await driver.submit(job)
    scripted.hear("hello")
    os.kill(int(handle.job_id), signal.SIGSTOP)
    await driver.cancel(handle)
    assert (await last_observation(driver, handle)).exit_code == 128 + signal.SIGTERM


async def test_cancelling_escalates_to_kill(make_driver, job, scripted, tmp_path, monkeypatch):
    monkeypatch.setattr(local, "_EXIT_SECONDS", 0)
    driver, tree = make_driver(), Tree(tmp_path, ignores_term=True)
    handle = await driver.submit(job)
    scripted.assign(*tree.command)
    tree.wait_until_grown()
    assert (await cancel_until_ended(driver, handle)).exit_code == 128 + signal.SIGKILL
    assert tree.survivors() == []


async def test_a_job_is_gone_only_with_its_tree(make_driver, job, scripted, tmp_path):
    first, tree = make_driver(), Tree(tmp_path, ignores_term=True)
    handle = await first.submit(job)
    scripted.assign(*tree.command, memory_limit_bytes=2**28)
    tree.wait_until_grown()
    runner = psutil.Process(int(handle.job_id))
    (shim,) = runner.children()
    shim.suspend()
    runner.suspend()
    eventually(lambda: shim.status() == runner.status() == psutil.STATUS_STOPPED)
    shim.kill()
    runner.kill()
    eventually(lambda: not is_alive(runner) and not is_alive(shim))
    assert tree.survivors()
    await last_observation(make_driver("after-restart"), handle)
    assert tree.survivors() == []
    name = cgroups.name_for(local.processes.job_marker(handle.tag, handle.job_id), 0)
    assert not any(
        os.path.exists(f"{home.folder}/{name}") for home in cgroups.own_parents().values()
    )


async def test_a_runner_that_cannot_start_is_a_refusal(make_driver, job, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "removed-python"))
    driver = make_driver()
    with pytest.raises(RefusedError, match="removed-python"):
        await driver.submit(job)
    assert await driver.observe([]) == []
    assert list(driver.site.folder.iterdir()) == []
