import json

import pytest

from tests.support import fetch
from tests.systems.batch.user import until
from tests.systems.docker.engine import TOOLS, examples
from tests.systems.kubernetes.cluster import ENVS, Cluster
from tests.systems.kubernetes.user import manifest

WORKERS = "namespaces/watchbill-workers"


@pytest.fixture(scope="module")
def cluster(engine):
    """It has the image, DNS, and volumes for etcd to claim."""
    archive = engine.folder / "watchbill.tar"
    engine.run(f"docker save --output {archive} watchbill")
    cluster = Cluster(coredns=TOOLS / "tools/bin/coredns").start(archive)
    for number in range(3):
        (folder := cluster.folder / f"volume{number}").mkdir()
        folder.chmod(0o777)
        spec = {"capacity": {"storage": "8Gi"}, "accessModes": ["ReadWriteOnce"]}
        spec["hostPath"] = {"path": str(folder)}
        cluster.call(
            "POST", "persistentvolumes", manifest("PersistentVolume", folder.name, spec=spec)
        )
    return cluster


@pytest.fixture
def shell(engine, cluster):
    path = f"{ENVS}/kubernetes/bin:{engine.env['PATH']}"
    env = {**engine.env, "PATH": path, "KUBECONFIG": str(cluster.kubeconfig)}
    yield lambda script: engine.run(script, env=env, timeout=240)
    print(cluster.kubectl("get", "pods", "--all-namespaces"))
    print(cluster.kubectl("events", "--all-namespaces", "--types=Warning"))
    for pod in ("etcd-0", "watchbill-0"):
        print(cluster.kubectl("logs", "--namespace=watchbill", "--tail=10", pod, check=False))


def test_the_manifests_give_a_worker_pod_that_outlasts_both_replicas(cluster, shell):
    def watchbill(words):
        return shell(f"kubectl --namespace watchbill exec watchbill-1 -- watchbill {words}")

    def ready_pods():
        return {
            pod["metadata"]["uid"]
            for pod in cluster.get("namespaces/watchbill/pods")
            if any(one["ready"] for one in pod["status"].get("containerStatuses", ()))
        }

    shell(*examples("Kubernetes"))
    node = json.loads(watchbill("ls --json"))
    assert [pod["metadata"]["name"] for pod in cluster.get(f"{WORKERS}/pods")] == [node["job_id"]]
    assert fetch(node["address"])

    first = until(lambda: len(ready := ready_pods()) == 5 and ready)
    budgets = "/apis/policy/v1/namespaces/watchbill/poddisruptionbudgets"
    until(lambda: [one["status"]["disruptionsAllowed"] for one in cluster.get(budgets)] == [1, 1])
    cluster.evict("watchbill", "watchbill-0")
    with pytest.raises(OSError, match="disruption budget"):
        cluster.evict("watchbill", "watchbill-1")
    cluster.call("DELETE", "namespaces/watchbill/pods/watchbill-1")
    until(lambda: len(ready_pods() - first) == 2)

    assert fetch(node["address"])
    # Only a runner that has found the new replicas can do this.
    fresh = json.loads(watchbill(f"reconstruct --json {node['id']}"))
    assert (fresh["job_id"], fresh["incarnation"]) == (node["job_id"], 2)
    watchbill("down demo")
    until(lambda: not cluster.get(f"{WORKERS}/pods") and not cluster.get(f"{WORKERS}/secrets"))
