"""Dask workers on real Slurm, through watchbill and through dask-jobqueue."""

import functools
import json
import os
import subprocess
import sys
import time
from typing import Any

from benchmarks.harness import Bench, Phases, wait_until
from tests.systems.batch import machines
from tests.systems.batch.user import LISTEN
from tests.systems.batch.wrappers import Wrappers
from tests.systems.frameworks.site import ROOT, start_slurm
from tests.systems.slurm.scheduler import Slurm
from watchbill_server.testing import Service

NEEDS = ("install-slurm", ".envs/dask/.ready")

_CONFIG = '[clusters.hpc]\ndriver = "slurm"\n[clusters.hpc.queues.main]\n'
_POOL = '[clusters.packed]\ndriver = "pool"\ngrow = { idle = "1s" }\n'
_COMMANDS = ("sbatch", "squeue", "scancel", "sinfo", "scontrol")
_PATIENCE = 600
# With Dask's own timers, a hundred idle workers take more than two cores, and the last never start.
_QUIET_WORKERS = {
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "2s",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "60s",
    "DASK_DISTRIBUTED__WORKER__MEMORY__MONITOR_INTERVAL": "60s",
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
}


class _RoomySlurm(Slurm):
    host_size = "CPUs=100 RealMemory=128000"
    # A hundred starting workers starve slurmd, and a launch that it confirms late fails.
    message_timeout = 60


def compare(workers: int, runs: int, *, pack: bool = False) -> dict[str, list[list[float]]]:
    """The `seconds`, `calls` and `submits`: of each, our samples and then dask-jobqueue's."""
    inside = [".envs/dask/bin/python", "-m", __name__, str(workers), str(runs), str(int(pack))]
    command, env = ["tests/systems/batch/box", *inside], os.environ | _QUIET_WORKERS
    return dict(json.loads(subprocess.check_output(command, cwd=ROOT, env=env)))


def _samples(workers: int, runs: int, pack: int) -> dict[str, list[list[float]]]:
    from dask_jobqueue import SLURMCluster

    from watchbill.integrations.dask import WatchbillCluster

    slurm = start_slurm(_RoomySlurm)
    os.environ.update(slurm.env)
    os.chdir(machines.HOME)
    path = slurm.env["PATH"] = os.environ["PATH"]  # The benchmark's own calls are not counted.
    ours, theirs = counters = [_counter(side) for side in ("ours", "theirs")]
    os.environ["PATH"] = f"{theirs.folder}:{path}"
    calls: dict[Wrappers, list[float]] = {ours: [], theirs: []}
    submits: dict[Wrappers, list[float]] = {ours: [], theirs: []}
    phases = {ours: Phases(), theirs: Phases()}

    def trial(kind: Any, counter: Wrappers) -> float:
        with kind(
            cores=1,
            memory="1GiB",
            walltime="00:50:00",
            nanny=False,
            death_timeout=_PATIENCE,
            scheduler_options={"host": machines.LOGIN_IP},
        ) as cluster:
            phases[counter].wait()
            counter.reset()
            began = time.perf_counter()
            cluster.scale(workers)
            wait_until(lambda: len(cluster.scheduler.running) == workers, _PATIENCE, every=0.005)
            took = time.perf_counter() - began
        wait_until(lambda: not slurm.jobs(), _PATIENCE, every=0.2)
        calls[counter].append(sum(len(counter.calls(name)) for name in _COMMANDS))
        submits[counter].append(len(counter.calls("sbatch")))
        return took

    config = _CONFIG + _POOL * pack
    with Service(config=config, args=LISTEN, env={"PATH": f"{ours.folder}:{path}"}) as service:
        os.environ["WATCHBILL_STATE_DIR"] = str(service.state_dir)
        seconds = Bench(machines.HOME).interleave(
            functools.partial(trial, functools.partial(WatchbillCluster, pack=bool(pack)), ours),
            functools.partial(trial, SLURMCluster, theirs),
            runs=runs,
            warm_up=workers == 1,  # Of many workers, the first fills the caches.
        )
    return {
        "seconds": seconds,
        "calls": [calls[counter][-runs:] for counter in counters],
        "submits": [submits[counter][-runs:] for counter in counters],
    }


def _counter(side: str) -> Wrappers:
    (folder := machines.ROOT / side).mkdir()
    return Wrappers(folder, *_COMMANDS)


if __name__ == "__main__":
    print(json.dumps(_samples(*map(int, sys.argv[1:]))))
