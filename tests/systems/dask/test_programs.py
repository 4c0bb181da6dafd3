"""Whole programs: the example, how they end, and mistakes in them."""

import inspect
import os
import signal
import subprocess
import sys

import pytest

from tests.systems.batch.user import until
from tests.systems.frameworks.site import (
    ROOT,
    kill_and_see_its_nodes_released,
    manual,
    running,
)
from watchbill import WatchbillError
from watchbill.integrations.dask import SLURMCluster, WatchbillCluster

EXAMPLE = ROOT / "examples/dask/primes.py"
NEVER_CLOSES = """
import sys
from watchbill.integrations.dask import WatchbillCluster

clusters = [WatchbillCluster(1, queue=queue, nanny=False) for queue in sys.argv[1:]]
for cluster in clusters:
    cluster.wait_for_workers(1)
print("All have joined", flush=True)
input()
"""
WAITS_IN_VAIN = """
import concurrent.futures
import distributed
from watchbill.integrations.dask import WatchbillCluster

try:
    WatchbillCluster().wait_for_workers(1, 0.1)
except distributed.TimeoutError as error:
    print(error)
try:
    distributed.Client(WatchbillCluster(1, python="/no/python")).submit(abs, 1).result(120)
except concurrent.futures.CancelledError as error:
    print(error)
"""


@pytest.fixture
def program(request, site, tmp_path):
    command = [sys.executable, "-c", NEVER_CLOSES, *request.param]
    env = site.env | {"WATCHBILL_APP": f"on-{len(request.param)}"}
    with running(command, log := tmp_path / "output", env=env, stdin=subprocess.PIPE) as process:
        until(lambda: process.poll() is not None or "All have joined" in log.read_text())
        yield process


@pytest.mark.parametrize("environment", ["dask", "dask-oldest"])
def test_the_manuals_example_computes_and_leaves_nothing(site, operator, environment):
    assert f"```python\n{EXAMPLE.read_text()}```" in manual("dask")
    env = site.env | {"WATCHBILL_APP": environment}
    python = ROOT / ".envs" / environment / "bin/python"
    done = subprocess.run([python, EXAMPLE], env=env, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("There are 9,592 primes below 100,000\n", "")
    assert {node.reason for node in operator.list_nodes(environment, include_ended=True)} == {
        "released"
    }


def test_the_oldest_dask_says_why_no_worker_comes(site):
    command = [ROOT / ".envs/dask-oldest/bin/python", "-c", WAITS_IN_VAIN]
    done = subprocess.run(command, env=site.env, capture_output=True, text=True)
    assert done.stdout.startswith("Only 0/1 workers arrived after 0.1 s (no more"), done.stderr
    assert "/no/python" in done.stdout, done.stderr


@pytest.mark.parametrize("kind", [WatchbillCluster, SLURMCluster])
def test_the_manual_describes_every_argument(kind):
    names = inspect.signature(kind).parameters.keys() - {"options", "job_arguments"}
    # The Python reference is made from the docstring.
    assert [name for name in names if f"`{name}`" not in kind.__doc__] == []


@pytest.mark.parametrize("program", [["local/default"]], indirect=True)
def test_a_program_that_ends_without_closing_releases_its_nodes(program, operator):
    program.communicate("\n")
    assert program.returncode == 0
    assert [node.reason for node in operator.list_nodes("on-1", include_ended=True)] == ["released"]


@pytest.mark.parametrize("program", [["local/default", "hpc/main"]], indirect=True)
def test_a_killed_programs_nodes_are_released_after_the_orphan_grace(program, operator, slurm):
    """Its workers hang. Healthy ones would miss their scheduler, and exit sooner."""
    for node in operator.list_nodes("on-2"):
        os.kill(node.pid, signal.SIGSTOP)
    kill_and_see_its_nodes_released(program, operator, "on-2", slurm)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cores": 2, "queue": "local/small"}, "max_cpu"),
        ({"cores": 2, "processes": 3}, "processes"),
        ({"memory": "lots"}, "memory"),
        ({"queue": "local/defualt"}, "local/default"),
        ({"queue": "hpc/misnamed"}, "invalid partition"),
        ({"walltim": "1h"}, "walltime"),
        ({"job_extra_directives": ["--qos=low"]}, "give qos, gpus or resources"),
    ],
)
def test_a_bad_argument_is_refused_at_once_with_the_cure(options, message):
    with pytest.raises(WatchbillError, match=message):
        WatchbillCluster(**options)
