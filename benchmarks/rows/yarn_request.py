"""From asking YARN for an HTTP server until it listens.

There is one NodeManager, with Hadoop's default heartbeat and no check of virtual memory. The row
runs with no master, so that one is compiled and started, and with an idle one. The baseline is
Hadoop's distributed shell, from the start of its client until the port answers. It needs root.
"""

import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, is_listening, wait_until
from benchmarks.rows.request import http_server
from tests.systems.batch import machines
from tests.systems.batch.user import LISTEN
from tests.systems.yarn.hadoop import JARS, Hadoop
from watchbill_server.testing import Service

NEEDS = ("install-yarn",)

_SHELL = "org.apache.hadoop.yarn.applications.distributedshell.Client"
_SETTINGS = {
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": 1000,  # Hadoop's default.
    "yarn.nodemanager.vmem-check-enabled": "false",  # The shell's master would not pass it.
}


def measure(bench: Bench) -> Iterator[Figure]:
    inside = [sys.executable, "-m", __name__, str(bench.runs or 7)]
    root = Path(__file__).parents[2]
    output = subprocess.check_output(["tests/systems/batch/box", *inside], cwd=root)
    baseline, cold, warm = json.loads(output)
    against = "the same command by the distributed shell, until it listens"
    for case, ours in [("with no master", cold), ("with a master running", warm)]:
        yield Figure(f"Request until ready on YARN, {case}", "s", ours, baseline, against, 1.5)


def _samples(runs: int) -> list[list[float]]:
    machines.prepare_login_host()
    host = machines.add_compute_host(1)
    os.chdir(machines.HOME)
    hadoop = Hadoop(machines.ROOT / "hadoop", [host], 20000, further=_SETTINGS).start()
    config, ports = hadoop.config(master_idle=600), iter(range(8000, 9000))

    def settle() -> None:
        # A host reports once a second, so a steady rhythm would favour one side.
        time.sleep(2 + random.random())

    def clear() -> None:
        for application in hadoop.applications():
            hadoop.kill_application(application)
        settle()

    with Service(config=config, args=LISTEN) as service, service.client() as client:

        def request() -> float:
            began = time.perf_counter()
            node = client.request_worker("bench", command=http_server("{host}", "{port}"))
            took = time.perf_counter() - began
            assert is_listening(host.ip, int(node.address.rpartition(":")[2]))
            client.release_worker(node.id)
            return took

        def with_no_master() -> float:
            clear()
            return request()

        def with_a_master() -> float:
            request()
            # Long enough for the master to have gone back to its slower reports.
            time.sleep(5)
            settle()
            return request()

        def by_shell() -> float:
            clear()
            port, (jar,) = next(ports), JARS.glob("*distributedshell*.jar")
            words = ["-jar", str(jar), "-queue", "main", "-master_memory", "1024"]
            words += ["-shell_command", " ".join(http_server(host.ip, port))]
            command, env = hadoop.java(_SHELL, *words, as_user=True), hadoop.env
            began = time.perf_counter()
            log = hadoop.folder / "shell.log"
            with (
                log.open("w") as output,
                subprocess.Popen(command, env=env, stdout=output, stderr=output) as shell,
            ):
                try:
                    wait_until(lambda: is_listening(host.ip, port) or shell.poll(), 120, 0.01)
                    assert not shell.poll(), log.read_text()[-3000:]
                    return time.perf_counter() - began
                finally:
                    shell.kill()
                    clear()

        trials = (by_shell, with_no_master, with_a_master)
        return Bench(machines.HOME).interleave(*trials, runs=runs)


if __name__ == "__main__":
    print(json.dumps(_samples(int(sys.argv[1]))))
