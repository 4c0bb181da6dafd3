"""What the batch drivers share."""

import asyncio
import errno
import math
import os
import subprocess
import time

import pytest

from tests.drivers.batch import TAG, directives, driver_from, job
from tests.drivers.test_manual import examples
from watchbill_server.config import load_config
from watchbill_server.drivers import DriverError, RefusedError, Site, TryLaterError
from watchbill_server.drivers.job_files import JobFiles

each_driver = pytest.mark.parametrize("name", ["slurm", "gridengine", "pbs", "torque"])


@pytest.mark.parametrize("name", ["slurm", "gridengine", "pbs"])
def test_the_manuals_configs_give_scripts_that_bash_can_read(tmp_path, name):
    text = "".join(examples(f"backends/{name}.md", "toml"))
    (tmp_path / "config.toml").write_text(text)
    config = load_config(tmp_path / "config.toml").clusters["hpc"]
    driver = config.driver(Site("hpc", "wb-", tmp_path / "it's", config.options, config.queues))
    for fields in ({}, {"size": 8, "per_host": 4, "gpus": 1, "preemptible": True}):
        rendering = driver.render(job(queue="gpu", **fields))
        subprocess.run(["bash", "-n"], input=rendering.script, text=True, check=True)


@each_driver
@pytest.mark.parametrize(
    "text", ["a b", "a\n#SBATCH -H", "$(x)", "`x`", "'", '"', "-h", "a;b", "a#"]
)
def test_users_text_is_refused_or_left_out(tmp_path, name, text):
    driver = driver_from(tmp_path, name, 'resources = { kind = "-l kind={value}" }')
    for field, value in [("account", text), ("qos", text), ("resources", {"kind": text})]:
        with pytest.raises(RefusedError, match=f"^{field}"):
            driver.render(job(**{field: value}))
    assert driver.render(job(preferred_hosts=(text,))) == driver.render(job())


@each_driver
@pytest.mark.parametrize(
    ("number", "waits"), [(errno.ESTALE, True), (errno.ENOTCONN, True), (errno.EACCES, False)]
)
def test_a_submit_waits_only_for_a_folder_whose_server_is_away(
    tmp_path, monkeypatch, name, number, waits
):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(JobFiles, "write", fail)
    with pytest.raises(RefusedError, match="cannot be written to") as refusal:
        asyncio.run(driver_from(tmp_path, name).submit(job()))
    assert isinstance(refusal.value, TryLaterError) == waits


@each_driver
def test_a_need_that_the_queue_does_not_allow_is_refused(tmp_path, name):
    driver = driver_from(tmp_path, name, 'resources = { kind = "-l a" }\ndirectives.account = ""')
    for fields, words in [
        ({"resources": {"knid": "a"}}, "did you mean 'kind'"),
        ({"preemptible": True}, "^preemptible"),
        ({"account": "a"}, "^account"),
    ]:
        with pytest.raises(RefusedError, match=words):
            driver.render(job(**fields))


@each_driver
def test_an_added_directive_is_left_out_where_it_has_no_value(tmp_path, name):
    driver = driver_from(
        tmp_path, name, 'extra_directives = ["#SBATCH -m {gpus}"]\ndirectives.gpus = "-g"'
    )
    assert "-m 2" in directives(driver.render(job(gpus=2)))
    assert not [line for line in directives(driver.render(job())) if line.startswith("-m")]


@pytest.mark.parametrize(
    ("name", "queue", "words"),
    [
        ("slurm", 'directives = { memroy = "" }', "did you mean 'memory'"),
        ("slurm", 'directives = { memory = "--mem={memory}" }', "did you mean 'memory_mb'"),
        ("slurm", 'extra_directives = ["-a\\nrm x"]', "one line"),
        ("slurm", 'submit_args = "--array=1-3"', "--array; remove it"),
        ("slurm", 'account = "a b"', "account: 'a b' cannot be used"),
        ("gridengine", 'extra_directives = ["-t 1-3"]', "-t; remove it"),
        ("gridengine", 'qos = "high"', "set directives.qos"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, name, queue, words):
    with pytest.raises(ValueError, match=words):
        driver_from(tmp_path, name, queue)


@each_driver
async def test_missing_commands_are_named(tmp_path, name):
    driver = driver_from(tmp_path, name, cluster=f'env.PATH = "{tmp_path}"')
    assert ", ".join(driver.programs) in driver.warnings()[0]
    assert driver.programs[0] in driver.missing_prerequisite()
    with pytest.raises(RefusedError, match="PATH"):
        await driver.submit(job())
    with pytest.raises(DriverError, match="PATH"):
        await driver.observe([])
    assert not list(tmp_path.glob(f"{TAG}.*"))


@pytest.mark.parametrize(
    ("then", "is_refusal"),
    [
        ("echo 'sbatch: error: Invalid account' >&2; exit 1", True),
        ("echo 'sbatch: error: Socket timed out on send/recv operation' >&2; exit 1", False),
        ("echo 'sbatch: error: Unable to contact slurm controller' >&2; exit 1", False),
        ("echo dying >&2; kill -9 $$", False),
        ("echo thanks", False),
        ("exit 1", False),
    ],
)
async def test_only_a_certain_refusal_is_one(tmp_path, then, is_refusal):
    for program, lines in {"sbatch": then, "squeue": "echo 'JOBID|NAME'"}.items():
        (tmp_path / program).write_text(f"#!/bin/sh\n{lines}\n")
        (tmp_path / program).chmod(0o755)
    driver = driver_from(tmp_path, "slurm", cluster=f'env.PATH = "{tmp_path}"')
    with pytest.raises(DriverError) as failure:
        await driver.submit(job())
    assert isinstance(failure.value, RefusedError) == is_refusal
    assert (tmp_path / f"{TAG}.ticket").exists() != is_refusal


async def test_a_burst_goes_at_once_and_the_rest_in_order_at_the_rate(tmp_path, monkeypatch):
    driver = driver_from(tmp_path, "slurm", cluster="submit_rate = 2\nsubmit_burst = 3")
    loop, submitted = asyncio.get_running_loop(), []
    start = now = math.ceil(loop.time())

    async def record(one):
        submitted.append((int(one.account), now - start))

    monkeypatch.setattr(driver, "_submit", record)
    with monkeypatch.context() as clock:
        clock.setattr(loop, "time", lambda: now)
        submits = []
        for number, now in enumerate([start] * 5 + [start + 0.5, start + 1, start + 1.5]):  # noqa: B007
            submits.append(asyncio.create_task(driver.submit(job(account=str(number)))))
            for _ in range(20):
                await asyncio.sleep(0)
    for submit in submits:
        submit.cancel()
    assert submitted == list(enumerate([0, 0, 0, 0.5, 1, 1.5]))


def test_files_go_with_their_job_or_when_it_has_long_failed_to_show(tmp_path):
    files = JobFiles(tmp_path, "wb-")
    for tag in ("wb-live", "wb-ended", "wb-new", "wb-old", "other"):
        files.write(tag, {"ticket": ""})
        if tag not in ("wb-new", "wb-ended"):
            os.utime(tmp_path / f"{tag}.ticket", (0, time.time() - 1000))
    files.sweep(live={"wb-live"}, ended={"wb-ended", "wb-live"}, timeout=500)
    assert {path.stem for path in tmp_path.iterdir()} == {"wb-live", "wb-new", "other"}
