"""The tutorials, followed by an ordinary user who has installed a wheel, on a Slurm login node."""

import os
import re
import shutil

import psutil
import pytest

from tests.systems.batch import machines
from tests.systems.batch.user import until
from tests.systems.tutorials.page import ROOT, follow, matches, steps_of

ENVS = ROOT / ".envs"


@pytest.fixture
def reader(request, scheduler, tmp_path):
    """Follows a page in a new home, and then requires that no job or process is left."""
    (tmp_path / ".cache").symlink_to(machines.HOME / ".cache")
    for folder in ("examples", "protos"):
        shutil.copytree(ROOT / folder, tmp_path / "watchbill" / folder)
    shutil.copytree(ENVS / "tutorials/npm/cache", tmp_path / ".npm")
    env = {
        "HOME": str(tmp_path),
        "USER": machines.USER,
        "LANG": "C.UTF-8",
        "PATH": f"{ENVS}/tutorials/venv/bin:{os.environ['PATH']}:{ENVS}/polyglot/bin",
        "npm_config_registry": os.environ["npm_config_registry"],  # noqa: SIM112
        "npm_config_offline": "true",
        "npm_config_audit": "false",
        "npm_config_update_notifier": "false",
    }

    def processes():
        found = psutil.process_iter(["environ", "cmdline"], ad_value={})
        return [one for one in found if (one.info["environ"] or {}).get("HOME") == env["HOME"]]

    def read(page, *, on_slurm):
        # The make target has installed the wheel, since there is no network here.
        steps = [step for step in steps_of(page) if not step[0].startswith("pip install")]
        printed = follow(steps, tmp_path, env | (scheduler.env if on_slurm else {}))
        until(lambda: not scheduler.jobs())
        until(lambda: not processes())
        assert "Traceback" not in (tmp_path / ".local/state/watchbill/service.log").read_text()
        return printed

    yield read
    for process in processes():
        process.kill()


def test_a_job_outlasts_its_walltime_and_does_no_work_twice(reader):
    printed = reader("docs/tutorials/long-job.md", on_slurm=True)
    blocks = re.findall(r"block (\d+) is done", printed)
    assert sorted(map(int, blocks)) == list(range(36))
    assert max(map(int, re.findall(r"attempt (\d+) has", printed))) >= 3


@pytest.mark.parametrize("name", ["dask", "sweep"])
def test_on_slurm(reader, name):
    reader(f"docs/tutorials/{name}.md", on_slurm=True)


@pytest.mark.parametrize("name", ["first-app", "servers", "other-language"])
def test_with_no_scheduler(reader, name):
    reader(f"docs/tutorials/{name}.md", on_slurm=False)


@pytest.mark.parametrize("page", ["README.md", "docs/personal.md"])
def test_the_first_steps_on_slurm(reader, page):
    reader(page, on_slurm=True)


def test_only_what_varies_may_differ_from_the_page():
    assert matches("ready  10.0.0.1:80\n...\ndone\n", "ready 127.0.0.1:20001\nmore\ndone\n")
    assert not matches("3 ready\n", "2 ready\n")
    assert not matches("", "Warning: something\n")
