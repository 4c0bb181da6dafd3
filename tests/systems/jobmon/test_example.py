"""The example, the manual that shows it, and mistakes in following it."""

import os

import psutil
import pytest

from tests.support import eventually, is_running
from tests.systems.frameworks.site import blocks_of, manual, running
from tests.systems.jobmon.workflows import EXAMPLE
from watchbill.integrations._jobmon import service

MANUAL = manual("jobmon")


def test_the_example_runs_its_workflow_and_leaves_nothing(tmp_path):
    before = set(psutil.pids())
    env = os.environ | {"TMPDIR": str(tmp_path)}
    with running([EXAMPLE / "run"], tmp_path / "output", env=env) as example:
        assert example.wait() == 0
        eventually(lambda: not any(map(is_running, set(psutil.pids()) - before)))
    said = (tmp_path / "output").read_text()
    assert "The squares are 1 4 9\n" in said
    assert "Traceback" not in said
    assert [path.name for path in tmp_path.iterdir()] == ["output"]


def test_the_manual_shows_the_examples_files():
    assert blocks_of(MANUAL) == {
        "sql": (EXAMPLE / "cluster.sql").read_text(),
        "python": (EXAMPLE / "workflow.py").read_text(),
    }


def test_the_manual_describes_every_compute_resource():
    assert [key for key in service.RESOURCES if f"`{key}`" not in MANUAL] == []


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"core": 1}, ["unknown compute resource 'core'", "cores"]),
        ({"gpus": 1}, ["Failed validation", "gpus"]),
        ({"queue": "local:smal"}, ["no queue 'local/smal'", "local/small"]),
    ],
)
def test_bad_resources_stop_a_workflow_before_any_task_runs(jobmon, resources, words):
    tasks = {"good": {"line": "true"}, "bad": {"line": "true", "compute_resources": resources}}
    with jobmon.workflow(tasks) as workflow:
        assert workflow.process.wait() == 1
        error = workflow.output().splitlines()[-1]
        assert all(word in error for word in words), error
        assert workflow.client.list_nodes(workflow.app, include_ended=True) == []
