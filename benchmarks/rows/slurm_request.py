"""From asking Slurm for an HTTP server until it listens, cold and from a warm slot.

It calls `request_worker` from a connected client, on real Slurm with one host. The baseline is the
same command until its port answers: through PSI/J when cold, and by `Popen` when warm. Slurm starts
jobs once a second, and that wait counts on both sides. So each side's 121 cold requests are spread
evenly over that second, and both sides use the same parts of it.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, Phases, is_listening, wait_until
from benchmarks.rows.request import by_popen, http_server
from benchmarks.rows.request import requested as requested_warm
from tests.systems.batch import machines
from tests.systems.batch.user import LISTEN
from tests.systems.slurm.scheduler import Slurm
from watchbill_server.testing import Service

NEEDS = ("install-slurm", ".envs/psij/.ready")

_ROOT = Path(__file__).parents[2]
_CONFIG = '[clusters.hpc]\ndriver = "slurm"\n[clusters.hpc.queues.main]\n'


def measure(bench: Bench) -> Iterator[Figure]:
    inside = [sys.executable, "-m", __name__, str(bench.runs or 121)]
    output = subprocess.check_output(["tests/systems/batch/box", *inside], cwd=_ROOT)
    ours, baseline, warm, bare = json.loads(output)
    against = "the same command by PSI/J, until it listens"
    yield Figure("Request until ready on Slurm, cold", "s", ours, baseline, against, max_ratio=1.25)
    yield Figure("Request until ready on Slurm, warm", "s", warm, bare, "`Popen`", max_ratio=1.5)


def _samples(runs: int) -> list[list[float]]:
    machines.prepare_login_host()
    host = machines.add_compute_host(1)
    slurm = Slurm(machines.ROOT / "slurm", [host], 20000).start()
    os.environ.update(slurm.env)
    # Not the ordinary user, who could not write the bytecode caches that an installed copy has.
    os.chdir(machines.HOME)
    sys.path.append(str(_ROOT / ".envs" / "psij"))
    import psij

    executor, ports = psij.JobExecutor.get_instance("slurm"), iter(range(8000, 9000))

    ours, theirs = Phases(), Phases()

    def settle(phases: Phases) -> None:
        wait_until(lambda: not slurm.jobs(), every=0.2)
        phases.wait()

    with Service(config=_CONFIG, args=LISTEN) as service, service.client() as client:

        def requested() -> float:
            settle(ours)
            began = time.perf_counter()
            node = client.request_worker("bench", command=http_server("{host}", "{port}"))
            took = time.perf_counter() - began
            assert is_listening(host.ip, int(node.address.rpartition(":")[2]))
            client.release_worker(node.id)
            return took

        def by_psij() -> float:
            settle(theirs)
            port = next(ports)
            program, *arguments = http_server(host.ip, port)
            began = time.perf_counter()
            job = psij.Job(psij.JobSpec(executable=program, arguments=arguments))
            executor.submit(job)
            wait_until(lambda: is_listening(host.ip, port), every=0.002)
            took = time.perf_counter() - began
            job.cancel()
            return took

        cold = Bench(machines.HOME).interleave(requested, by_psij, runs=runs)

    with Service(config=f"{_CONFIG}warm = 1", args=LISTEN) as service, service.client() as client:
        return cold + Bench(machines.HOME).interleave(
            lambda: requested_warm(client), lambda: by_popen(None), runs=min(runs, 21)
        )


if __name__ == "__main__":
    print(json.dumps(_samples(int(sys.argv[1]))))
