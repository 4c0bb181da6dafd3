"""What the tests' site has set up in its cluster, and how a user sees it."""

import json

from tests.systems.batch.user import User, until
from tests.systems.kubernetes.cluster import ENVS, HOST_IP

IMAGES = ENVS / "images"
MANUAL = (ENVS.parent / "docs/backends/kubernetes.md").read_text()
WORKER, BARE_PYTHON = "localhost/worker:1", "localhost/python:1"
LISTEN = [f"--listen={HOST_IP}:0"]
HTTP_SERVER = ["python3", "-m", "http.server", "{port}", "--bind", "{host}"]
NEVER_PULL = 'pod_template.spec.containers = [{ imagePullPolicy = "Never" }]'


def config_for(kubeconfig, queues="", *, cluster="", main=""):
    return f"""
        default_queue = "k8s/main"
        [clusters.k8s]
        driver = "kubernetes"
        kubeconfig = "{kubeconfig}"
        settle_time = 3
        {cluster}
        [clusters.k8s.queues.main]
        image = "{WORKER}"
        {NEVER_PULL}
        {main}
        {queues}
    """


def manifest(kind, name, namespace=None, **fields):
    return {
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": name, **({"namespace": namespace} if namespace else {})},
        **fields,
    }


def bare_pod(name, command, *, cpu="10m", labels=None):
    """One that is not watchbill's."""
    amounts = {"cpu": cpu}
    container = {"name": "main", "image": WORKER, "imagePullPolicy": "Never", "command": command}
    container["resources"] = {"requests": amounts, "limits": amounts}
    spec = {"containers": [container], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1}
    pod = manifest("Pod", name, "default", spec=spec)
    pod["metadata"]["labels"] = labels or {}
    return pod


class PodUser(User):
    """Its `scheduler` is the cluster."""

    def __init__(self, service, client, cluster, app):
        self.service, self.client, self.scheduler, self.app = service, client, cluster, app
        self.prefix = f"wb-{client.get_cluster('k8s').id}-"

    def pods(self):
        return self._ours("pods")

    def secrets(self):
        return self._ours("secrets")

    def jobs(self):
        return {pod["metadata"]["labels"]["watchbill/job"] for pod in self.pods()}

    def until_nothing_is_left(self):
        until(lambda: not self.client.list_jobs())
        until(lambda: not self.pods() and not self.secrets())

    def _ours(self, kind):
        listed = self.scheduler.get(kind)
        return [one for one in listed if self.prefix in json.dumps(one["metadata"])]
