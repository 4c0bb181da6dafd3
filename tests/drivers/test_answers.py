"""What the drivers make of their schedulers' answers, as real ones printed them."""

import asyncio

import pytest

from tests.drivers.batch import TAG, driver_from, job
from watchbill_server.drivers import (
    DriverError,
    Handle,
    JobState,
    NoAnswerError,
    QueueLimits,
    RefusedError,
    TryLaterError,
    Wait,
)
from watchbill_server.drivers.batch.cancels import CancelBatcher
from watchbill_server.drivers.batch.shell import CommandResult
from watchbill_server.drivers.gridengine import GridEngineDriver
from watchbill_server.drivers.gridengine import parse as gridengine
from watchbill_server.drivers.kubernetes import quotas
from watchbill_server.drivers.slurm import SlurmDriver
from watchbill_server.drivers.slurm import parse as slurm

FAILED = "sbatch: error: Batch job submission failed:"
POLICY = f"{FAILED} Job violates accounting/QOS policy (job submit limit, user's size and/or time)"
STARTS = "sbatch: Job 9 to start at 2026-01-01T05:37:24 using 1 processors on nodes n1 in partition"


def slurm_with(folder, queue="", **programs):
    for program, lines in programs.items():
        (folder / program).write_text(f"#!/bin/sh\n{lines}\n")
        (folder / program).chmod(0o755)
    return driver_from(folder, "slurm", queue, f'env.PATH = "{folder}"')


@pytest.mark.parametrize(
    ("driver", "said", "expected"),
    [
        (SlurmDriver, f"sbatch: error: AssocMaxSubmitJobLimit\n{POLICY}", Wait.QUOTA),
        (SlurmDriver, f"sbatch: error: QOSMaxSubmitJobPerUserLimit\n{POLICY}", Wait.QUOTA),
        (SlurmDriver, f"sbatch: error: QOSMaxWallDurationPerJobLimit\n{POLICY}", RefusedError),
        (SlurmDriver, f"{FAILED} Required partition not available (inactive or drain)", Wait.HOLD),
        (SlurmDriver, f"{FAILED} Unable to contact slurm controller (connect failure)", Wait.HOLD),
        (SlurmDriver, f"{FAILED} Socket timed out on send/recv operation", NoAnswerError),
        (SlurmDriver, "sbatch: error: The cluster is down for maintenance", Wait.HOLD),
        (SlurmDriver, "sbatch: error: invalid partition specified: maintenance", RefusedError),
        (SlurmDriver, "sbatch: error: Connect your account to a project first", RefusedError),
        (SlurmDriver, "sbatch: error: Set a timeout, and one socket a task", RefusedError),
        (GridEngineDriver, "job rejected: only 2 jobs are allowed per user", Wait.QUOTA),
        (GridEngineDriver, "commlib error: got select error (Connection refused)", Wait.HOLD),
        (GridEngineDriver, "failed receiving gdi request response for mid=1", NoAnswerError),
        (GridEngineDriver, "Unable to run job: Connect to the qmaster portal", RefusedError),
    ],
)
def test_what_a_failed_submit_means(driver, said, expected):
    error = driver.failures.error_of(CommandResult("submit", 1, "", said))
    assert (error.waits_for if isinstance(error, TryLaterError) else type(error)) is expected


@pytest.mark.parametrize(
    ("size", "requested", "limited", "expected"),
    [(2, "pods=1", "pods=2", True), (3, "pods=1", "pods=2", False)]
    + [(size, "cpu=500m,memory=1Gi", "cpu=4,memory=2Gi", size < 3) for size in (2, 3)],
)
def test_a_job_that_exceeds_a_resource_quota_alone(size, requested, limited, expected):
    said = f"exceeded quota: two, requested: {requested}, used: {limited}, limited: {limited}"
    assert quotas.may_fit(said, size) == expected


@pytest.mark.parametrize(("said", "code"), [("1792", 7), ("7:0", 7), ("0:9", 137), ("?", None)])
def test_both_forms_of_an_exit_code(said, code):
    (row,) = slurm.job_rows(f"JOBID|STATE\n7|FAILED|None|{said}||||c|n\n")
    assert slurm.observation(Handle(TAG, "7"), row).exit_code == code


def test_an_odd_partition_or_host_harms_no_other():
    said = "PARTITION|\na|2:00|1-2\nb|n/a|?\nc\nd|1-02:00:00|1\n"
    assert slurm.limits(said, dict(zip("abcd", "abcd", strict=True))) == {
        "a": QueueLimits(120, 2),
        "b": QueueLimits(),
        "d": QueueLimits(93600, 1),
    }
    said = "NODELIST|\nm|a|up|idle|N/A|1|0||\nn|a|up|idle|0/8/0/8|1|0||\n"
    assert [host.name for host in slurm.hosts(said, {"a": "a"})] == ["n"]
    queue = "<queue name='a'><queuevalue name='slots'>8</queuevalue></queue>"
    said = f"<qhost><host name='m'>&{queue}</host><host name='n'>{queue}</host></qhost>"
    views = {"a": gridengine.QueueView("a", "", "")}
    assert [host.name for host in gridengine.hosts(said, views, {})] == ["n"]


def test_a_malformed_job_of_grid_engine_harms_no_other():
    entry = "<job_list><JB_job_number>{}</JB_job_number><JB_name>{}</JB_name>{}</job_list>".format
    said = entry(1, "a&b<", "") + entry(2, "a&amp;b", "<state>r</state>")
    rows = gridengine.job_rows(f"<job_info><job_info>{said}</job_info></job_info>")
    assert rows == [("1", "", "unreadable"), ("2", "a&b", "r")]
    with pytest.raises(DriverError):
        gridengine.job_rows(f"<job_info><job_info>{said}</job_info>")


@pytest.mark.parametrize(
    ("line", "state"),
    [
        (f"7|PENDING|a|b|0||||{TAG}|{TAG}", JobState.QUEUED),
        (f"7|RUNNING|None|0||||two\nlines|{TAG}", JobState.RUNNING),
        ("7|", JobState.UNKNOWN),
    ],
)
async def test_a_job_that_cannot_be_read_is_not_gone(tmp_path, line, state):
    driver = slurm_with(tmp_path, squeue=f"echo 'JOBID|STATE\n{line}'")
    assert [one.state for one in await driver.observe([Handle(TAG, "7")])] == [state]


async def test_a_job_is_followed_to_a_sibling_and_cancelled_by_its_id(tmp_path):
    squeue = f"""echo 'JOBID|STATE'
        case "$*" in *--sibling*) echo '7|RUNNING|None|0||||{TAG}|{TAG}'; esac
        echo '7|REVOKED|None|0||||{TAG}|{TAG}\n8|RUNNING|None|0|||||another'"""
    driver = slurm_with(tmp_path, squeue=squeue, scancel=f'echo "$*" >>{tmp_path}/calls')
    assert [one.state for one in await driver.observe([Handle(TAG, "7")])] == [JobState.RUNNING]
    await asyncio.gather(driver.cancel(Handle(TAG, "7")), driver.cancel(Handle(f"{TAG}2", "8")))
    assert (tmp_path / "calls").read_text() == "7\n"


async def test_cancels_share_a_command_and_one_that_fails_shields_no_other():
    calls, alive, stuck = [], {Handle(TAG, str(number)) for number in range(200)}, Handle(TAG, "0")

    async def still_ours(handles):
        return [one for one in handles if one in alive]

    async def cancel_all(handles):
        calls.append(handles)
        if stuck in handles:
            raise DriverError("not today")
        alive.difference_update(handles)

    cancels = map(CancelBatcher(still_ours, cancel_all).cancel, alive)
    errors = await asyncio.gather(*cancels, return_exceptions=True)
    assert [str(error) for error in errors if error] == ["not today"] and alive == {stuck}
    assert len(calls[0]) == 200 and len(calls) <= 17


@pytest.mark.parametrize(
    ("fields", "partition", "enforced", "default", "expected"),
    [
        ({"walltime": 7200}, "main", "NO", "", False),
        ({"walltime": 7200, "qos": "normal"}, "main", "NO", "long", False),
        ({"walltime": 7200, "qos": "long"}, "main", "NO", "", True),
        ({"walltime": 7200}, "main", "NO", "long", True),
        ({"walltime": 7200}, "main", "ALL", "", True),
        ({"walltime": 7200, "gpus": 1}, "gpu", "NO", "", True),
    ],
)
async def test_a_long_job_runs_only_where_its_limit_is_lifted(
    tmp_path, fields, partition, enforced, default, expected
):
    driver = slurm_with(
        tmp_path,
        sbatch=f"echo {STARTS} {partition} >&2",
        sinfo="echo 'PARTITION|\nmain*|1:00:00|1-infinite\ngpu|infinite|1-infinite'",
        scontrol=f"echo 'EnforcePartLimits       = {enforced}'",
        sacctmgr=f"""case "$*" in *Flags) echo 'normal|\nlong|PartitionTimeLimit';;
            *) echo '{default}|long,normal'; esac""",
    )
    assert await driver.would_run(job(**fields)) == expected
