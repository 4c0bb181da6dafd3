"""A whole script that gets one Dask worker on Slurm, when no service is running.

It is timed from starting Python to its exit, and runs one task on a `SLURMCluster`. The state
folder is empty, and etcd is installed. The baseline is the same script with dask-jobqueue's import.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator

from benchmarks.figures import Figure
from benchmarks.harness import Bench, Phases, seconds, wait_until
from benchmarks.rows import _dask
from tests.systems.batch import machines
from tests.systems.frameworks.site import ROOT, start_slurm

NEEDS = _dask.NEEDS

_SCRIPT = """
from distributed import Client
from {module} import SLURMCluster

options = {{"scheduler_options": {{"host": "{host}"}}}}
with SLURMCluster(cores=1, memory="1GiB", **options) as cluster, Client(cluster) as client:
    cluster.scale(1)
    assert client.submit(abs, -1).result() == 1
"""


def measure(bench: Bench) -> Iterator[Figure]:
    inside = [".envs/dask/bin/python", "-m", __name__, str(bench.runs or 11)]
    output = subprocess.check_output(["tests/systems/batch/box", *inside], cwd=ROOT)
    ours, baseline = json.loads(output)
    work = "A script with one Dask worker on Slurm, from no service"
    yield Figure(work, "s", ours, baseline, "dask-jobqueue", max_ratio=2)


def _samples(runs: int) -> list[list[float]]:
    slurm = start_slurm()
    os.environ.update(slurm.env)
    os.environ.pop("WATCHBILL_SERVER", None)
    os.chdir(machines.HOME)

    def trial(module: str, phases: Phases) -> float:
        os.environ["WATCHBILL_STATE_DIR"] = state = tempfile.mkdtemp(dir=machines.HOME)
        script = _SCRIPT.format(module=module, host=machines.LOGIN_IP)
        phases.wait()
        took = seconds(lambda: _python("-c", script))
        if os.listdir(state):
            _python("-m", "watchbill", "stop")
        wait_until(lambda: not slurm.jobs(), every=0.2)
        return took

    modules = ("watchbill.integrations.dask", "dask_jobqueue")
    trials = [functools.partial(trial, module, Phases()) for module in modules]
    return Bench(machines.HOME).interleave(*trials, runs=runs)


def _python(*words: str) -> None:
    subprocess.run([sys.executable, *words], check=True, stdout=sys.stderr)


if __name__ == "__main__":
    print(json.dumps(_samples(int(sys.argv[1]))))
