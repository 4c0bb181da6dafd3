"""The drivers of PBS and Torque, on what the real commands printed."""

import re
from pathlib import Path

import pytest
import tomli

from tests.drivers.batch import driver_from, job
from watchbill_server.drivers import (
    DriverError,
    Handle,
    JobState,
    RefusedError,
    Site,
    TryLaterError,
    Wait,
)
from watchbill_server.drivers.batch.shell import CommandResult, Shell
from watchbill_server.drivers.pbs import discovery, parse

GIB = 2**30


class Replay(Shell):
    """Answers a command with its recording. A query for jobs has the recorded ones in it."""

    def __init__(self, name):
        super().__init__({}, 1)
        self.name, self.calls = name, []
        self.recorded = tomli.loads(Path(__file__).with_name(f"{name}.toml").read_text())
        self.running, self.waiting = self._handles("live")
        (self.ended,) = self._handles("history" if "history" in self.recorded else "ended")

    def result(self, key):
        one = self.recorded[key]
        program = one["command"].split()[0]
        return CommandResult(program, one["status"], one.get("out", ""), one.get("err", ""))

    async def run(self, *command, env=None):
        self.calls.append(command)
        for key, one in self.recorded.items():
            if one["command"].split() == list(command):
                return self.result(key)
        return self.result("table" if "-u" in command else "live")

    def _handles(self, key):
        found = re.findall(r"Job Id: (\S+)\n +Job_Name = \S+\.(\S+)", self.recorded[key]["out"])
        return [Handle(tag, job_id) for job_id, tag in found]


@pytest.fixture(params=["pbs", "torque"])
def replay(request):
    return Replay(request.param)


@pytest.fixture
def make_driver(tmp_path, replay, monkeypatch):
    def make_driver(name=replay.name, queue=""):
        made = driver_from(tmp_path, name, queue)
        prefix = replay.running.tag.rsplit("-", 2)[0] + "-"
        driver = type(made)(Site("hpc", prefix, tmp_path, made.site.options, made.site.queues))
        monkeypatch.setattr(driver, "_shell", replay)
        monkeypatch.setattr(driver, "_missing", lambda programs: [])
        return driver

    return make_driver


async def seen_by(driver, *known):
    return {one.handle: one for one in await driver.observe(known)}


async def test_jobs_are_found_by_their_tags_and_then_take_one_query(make_driver, replay):
    driver = make_driver()
    seen = await seen_by(driver)
    assert {handle: one.state for handle, one in seen.items()} == {
        replay.running: JobState.RUNNING,
        replay.waiting: JobState.QUEUED,
    }
    assert seen[replay.waiting].waits_for is Wait.RESOURCES
    assert seen[replay.running].ends_at == {"pbs": 1798612313, "torque": 1798613054}[replay.name]
    replay.calls.clear()
    assert await seen_by(driver, *seen) == seen
    assert [call[:2] for call in replay.calls] == [("qstat", "-u")]


async def test_history_gives_the_reason(make_driver, replay):
    ended = (await seen_by(make_driver(), replay.ended))[replay.ended]
    assert (ended.state, ended.reason) == (JobState.ENDED, "walltime")


async def test_a_job_is_gone_only_if_the_server_says_so(make_driver, replay):
    unknown = Handle(replay.ended.tag, "999.login")
    assert (await seen_by(make_driver(), unknown))[unknown].state is JobState.ENDED
    replay.recorded["unknown"].update(status=0, err="")
    with pytest.raises(DriverError, match="said nothing of job 999"):
        await seen_by(make_driver(), unknown)


@pytest.mark.parametrize("keys", [["table"], ["live"], ["table", "live"]])
async def test_no_answer_that_is_cut_short_ends_a_job(make_driver, replay, keys):
    driver, whole = make_driver(), {key: replay.recorded[key]["out"] for key in keys}
    for percent in range(100):
        for key, text in whole.items():
            replay.recorded[key]["out"] = text[: len(text) * percent // 100]
        driver._records.clear()
        try:
            seen = await seen_by(driver, replay.running, replay.waiting)
        except DriverError:
            continue
        assert JobState.ENDED not in {seen[one].state for one in (replay.running, replay.waiting)}


@pytest.mark.parametrize("records", [0, 1])
async def test_no_answer_that_is_cut_short_hides_a_job_whose_id_was_lost(
    make_driver, replay, records
):
    kept = replay.recorded["live"]["out"].split("\n\n")[:records]
    for one in replay.recorded.values():
        if one["command"].startswith("qstat -f") and replay.waiting.tag in one.get("out", ""):
            one["out"] = "".join(f"{text}\n\n" for text in kept)
    with pytest.raises(DriverError, match="said nothing of job"):
        await seen_by(make_driver())


async def test_a_server_that_is_down_is_an_error(make_driver, replay):
    replay.recorded["table"] = replay.recorded["down"]
    with pytest.raises(DriverError, match=r"(?i)cannot connect"):
        await seen_by(make_driver(), replay.running)


async def test_hosts_and_queues(make_driver, replay):
    driver = make_driver()
    amounts = [(h.name, h.total_cpu, h.free_cpu, h.total_gpus) for h in await driver.hosts()]
    assert amounts == [("node1", 8, 5, 2), ("node2", 8, 8, 0), ("node3", 8, 8, 0)]
    assert all(host.total_memory_bytes > GIB for host in await driver.hosts())
    assert (await driver.queue_limits())["main"].max_walltime == 3600
    assert await discovery.partitions(replay) == (["main"], "main")
    assert await discovery.hosts(replay) == ["node1", "node2", "node3"]
    with pytest.raises(RefusedError, match="nonesuch"):
        await make_driver(queue="partition = 'nonesuch'").verify(job())


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("bad_resource", RefusedError),
        ("too_long", RefusedError),
        ("full", Wait.QUOTA),
        ("user_limit", Wait.QUOTA),
        ("closed", Wait.HOLD),
        ("submit_down", Wait.HOLD),
    ],
)
def test_what_a_failed_submit_means(make_driver, replay, key, expected):
    error = make_driver().failures.error_of(replay.result(key))
    assert (error.waits_for if isinstance(error, TryLaterError) else type(error)) is expected


async def test_the_other_driver_submits_nothing(make_driver, replay):
    other = make_driver({"pbs": "torque", "torque": "pbs"}[replay.name])
    with pytest.raises(RefusedError, match=f'Set driver = "{replay.name}"'):
        await other.submit(job())
    assert replay.calls == [("qstat", "--version")]


@pytest.mark.parametrize(
    ("name", "fields", "notes", "expected"),
    [
        ("pbs", {"Exit_status": "-27"}, "", ("out_of_memory", None)),
        ("torque", {"exit_status": "-10"}, "", ("out_of_memory", None)),
        ("pbs", {"Exit_status": "-14"}, "", ("host_failed", None)),
        ("pbs", {"comment": "Job run and terminated by Scheduler@a"}, "", ("preempted", None)),
        ("torque", {"exit_status": "271"}, "", ("cancelled", None)),
        ("pbs", {}, "signalled=59\nwalltime=60\nstatus=143\n", ("walltime", None)),
        ("pbs", {}, "signalled=9\nwalltime=60\nstatus=143\n", ("cancelled", None)),
        ("torque", {}, "status=3\n", ("", 3)),
    ],
)
def test_how_a_job_ended(tmp_path, name, fields, notes, expected):
    statuses = driver_from(tmp_path, name).exit_statuses
    ended = parse.ending(Handle("tag", "1"), fields, notes, statuses, never_ran=False)
    assert (ended.reason, ended.exit_code) == expected
