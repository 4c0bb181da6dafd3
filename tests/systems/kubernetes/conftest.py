import json
import re
import uuid
from pathlib import Path

import pytest

from tests.systems.kubernetes.cluster import Cluster
from tests.systems.kubernetes.user import (
    BARE_PYTHON,
    IMAGES,
    LISTEN,
    MANUAL,
    NEVER_PULL,
    WORKER,
    PodUser,
    bare_pod,
    config_for,
    manifest,
)
from watchbill_server.testing import Service

_QUEUES = f"""
[clusters.k8s.queues.rationed]
namespace = "rationed"
image = "{WORKER}"
{NEVER_PULL}
[clusters.k8s.queues.misnamed]
namespace = "nonesuch"
image = "{WORKER}"
[clusters.k8s.queues.elastic]
image = "{WORKER}"
autoscaled = true
resources = {{ zone = "topology.kubernetes.io/zone" }}
[clusters.k8s.queues.kueue]
image = "{WORKER}"
kueue_queue = "physics"
pod_template.spec.schedulingGates = [{{ name = "kueue.x-k8s.io/admission" }}]
[clusters.k8s.queues.by-hand]
image = "{WORKER}"
pod_template.spec.schedulerName = "the-test"
[clusters.k8s.queues.prepared]
setup = ["export FROM_SETUP=\\"$(echo a b)\\""]
pod_template = "prepared.yaml"
[clusters.k8s.queues.pip]
image = "{BARE_PYTHON}"
[clusters.k8s.queues.pip.pod_template.spec]
volumes = [{{ name = "local", hostPath.path = "{IMAGES}" }}]
[[clusters.k8s.queues.pip.pod_template.spec.containers]]
volumeMounts = [{{ name = "local", mountPath = "/local", readOnly = true }}]
env = [
  {{ name = "PYTHONPATH", value = "/local/pip" }},
  {{ name = "PIP_NO_INDEX", value = "1" }},
  {{ name = "PIP_FIND_LINKS", value = "/local/wheels" }},
]
"""
_PREPARED = f"""
kind: Pod
metadata:
  labels: {{team: physics}}
spec:
  terminationGracePeriodSeconds: 1
  securityContext: {{runAsUser: 1234}}
  containers:
    - name: main
      image: {WORKER}
      securityContext: {{readOnlyRootFilesystem: true}}
      env: [{{name: FROM_TEMPLATE, value: "yes"}}]
    - {{name: sidecar, image: "{WORKER}", command: [sleep, "600"]}}
"""


@pytest.fixture(scope="session", autouse=True)
def _folder_for_files(request):
    Path(request.config.option.basetemp).parent.mkdir(exist_ok=True)


@pytest.fixture(scope="session")
def cluster():
    cluster = Cluster().start(IMAGES / "worker.tar", IMAGES / "python.tar")
    # As another installation would label it.
    labels = {"watchbill/cluster": "wb-elsewhere-25bf8e", "watchbill/job": "wb-elsewhere-25bf8e-2"}
    cluster.apply(
        bare_pod("bystander", ["sleep", "3000"], labels=labels),
        manifest("Namespace", "rationed"),
        manifest("ResourceQuota", "two", "rationed", spec={"hard": {"pods": "2"}}),
    )
    yield cluster
    bystander = cluster.call("GET", "namespaces/default/pods/bystander")
    assert "deletionTimestamp" not in bystander["metadata"], json.dumps(bystander)


@pytest.fixture(scope="session")
def modest_kubeconfig(cluster):
    """Its account has the rights that the manual lists, and no others."""
    (roles,) = re.findall(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)
    cluster.kubectl("create", "--validate=false", "--filename=-", input=roles)
    cluster.kubectl("create", "serviceaccount", "modest")
    for kind in ("role", "clusterrole"):
        subject = "--serviceaccount=default:modest"
        cluster.kubectl("create", f"{kind}binding", "modest", f"--{kind}=watchbill", subject)
    return cluster.write_kubeconfig("modest", cluster.kubectl("create", "token", "modest").strip())


@pytest.fixture(scope="session")
def site_service(cluster, tmp_path_factory):
    """A test that stops it starts it again."""
    folder = tmp_path_factory.mktemp("site")
    (folder / "prepared.yaml").write_text(_PREPARED)
    config = config_for(cluster.kubeconfig, _QUEUES, cluster="gather_timeout = 6")
    with Service(folder, config=config, args=LISTEN) as service:
        yield service


@pytest.fixture
def user(site_service, cluster):
    """Afterwards the app is deleted, and no pod and no Secret may be left."""
    earlier = len(site_service.log())
    with site_service.client() as client:
        user = PodUser(site_service, client, cluster, f"app-{uuid.uuid4().hex[:8]}")
        try:
            yield user
        finally:
            print(site_service.log()[earlier:])
            client.delete_app(user.app)
        user.until_nothing_is_left()
    assert "Traceback" not in site_service.log()[earlier:]
