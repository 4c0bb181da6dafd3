"""From asking Kubernetes for an HTTP server until it listens. Both callers are already running.

The cluster has one host, and the image is already there and has grpcio. The baseline is a pod of
the same image, command and CPU, from the call that makes it until its port answers. Its address is
read from the network plugin, since its status lags.
"""

import json
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.figures import Figure
from benchmarks.harness import Bench, is_listening, wait_until
from tests.systems.kubernetes.cluster import Cluster
from tests.systems.kubernetes.user import HTTP_SERVER, IMAGES, LISTEN, bare_pod, config_for
from watchbill_server.testing import Service

NEEDS = (".envs/images/.ready",)

_PODS = "namespaces/default/pods"
_PORT = 8000


def measure(bench: Bench) -> Iterator[Figure]:
    inside = [sys.executable, "-m", __name__, str(bench.runs or 11)]
    root = Path(__file__).parents[2]
    output = subprocess.check_output(["tests/systems/kubernetes/box", *inside], cwd=root)
    ours, baseline = json.loads(output)
    against = "a bare pod of the same command, until it listens"
    yield Figure("Request until ready on Kubernetes", "s", ours, baseline, against, max_ratio=1.5)


def _samples(runs: int) -> list[list[float]]:
    cluster = Cluster().start(IMAGES / "worker.tar")
    config = config_for(cluster.kubeconfig)
    with Service(config=config, args=LISTEN) as service, service.client() as client:

        def settle() -> None:
            wait_until(lambda: not cluster.get(_PODS), every=0.2)
            # The kubelet works in cycles, so a steady rhythm would favour one side.
            time.sleep(1 + random.random())

        def requested() -> float:
            settle()
            began = time.perf_counter()
            node = client.request_worker("bench", command=HTTP_SERVER)
            took = time.perf_counter() - began
            host, _, port = node.address.rpartition(":")
            assert is_listening(host, int(port))
            client.release_worker(node.id)
            return took

        def bare() -> float:
            settle()
            pod = bare_pod("bare", ["python3", "-m", "http.server", str(_PORT)], cpu="1")
            began = time.perf_counter()
            cluster.call("POST", _PODS, pod)
            # The pod's status would give its address up to a second after it listens.
            wait_until(cluster.pod_addresses, every=0.005)
            (host,) = cluster.pod_addresses()
            # A call before its network is up would be tried again only after a second.
            time.sleep(0.1)
            wait_until(lambda: is_listening(host, _PORT), every=0.005)
            took = time.perf_counter() - began
            cluster.call("DELETE", f"{_PODS}/bare")
            return took

        return Bench(cluster.folder).interleave(requested, bare, runs=runs)


if __name__ == "__main__":
    print(json.dumps(_samples(int(sys.argv[1]))))
