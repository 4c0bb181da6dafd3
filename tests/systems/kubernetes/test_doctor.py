"""A wrong address, credential or namespace, as `doctor` and a request tell it."""

import json
import re
from pathlib import Path

import pytest

from tests.support import SLEEP, run_cli
from tests.systems.kubernetes.cluster import HOST_IP
from tests.systems.kubernetes.user import LISTEN, MANUAL, WORKER
from watchbill import NodeFailedError


def findings(service, *args):
    done = run_cli(service, "doctor", "--json", "--timeout=90", *args, check=False, timeout=200)
    print(done.stdout, done.stderr)
    return {each["subject"]: each for each in map(json.loads, done.stdout.splitlines())}


def test_the_manuals_config_is_healthy(cluster, own_service):
    config = "".join(re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL))
    config = config.replace("python:3.13-slim", WORKER)
    cluster.kubectl("label", "nodes", "--all", "--overwrite", "pool=gpu")
    env = {"KUBECONFIG": str(cluster.kubeconfig)}
    found = findings(own_service(config=config, args=LISTEN, env=env))
    assert {found[name]["outcome"] for name in ("k8s", "k8s/main", "k8s/gpu")} == {"ok"}


def test_each_wrong_setting_is_named(cluster, modest_kubeconfig, own_service):
    closed_port = cluster.write_kubeconfig("closed", "x", server=f"https://{HOST_IP}:444")
    cases = {
        "address": (closed_port, "default", f"{HOST_IP}:444 cannot be reached"),
        "credential": (cluster.write_kubeconfig("old", "expired"), "default", "does not accept"),
        "file": (Path("/run/nonesuch"), "default", "cannot read /run/nonesuch"),
        "namespace": (cluster.kubeconfig, "nonesuch", 'namespaces "nonesuch" not found'),
        "rights": (modest_kubeconfig, "rationed", 'cannot create resource "pods"'),
    }
    config = "".join(
        f'[clusters.{name}]\ndriver = "kubernetes"\nkubeconfig = "{path}"\n'
        f'queues.main = {{ namespace = "{namespace}", image = "{WORKER}" }}\n'
        for name, (path, namespace, _) in cases.items()
    )
    service = own_service(config=config, args=LISTEN)
    with service.client() as client:
        for name, (_, _, words) in cases.items():
            with pytest.raises(NodeFailedError, match=words):
                client.request_worker("demo", command=SLEEP, queue=name, timeout=60)
    with_service = findings(service)
    service.stop()
    for found in (
        with_service,
        findings(service, "--config", service.state_dir / "../config.toml"),
    ):
        for name, (_, _, words) in cases.items():
            finding = found.get(f"{name}/main") or found[name]
            assert finding["outcome"] == "failed" and words in finding["message"]
            assert finding["cause"] in ("scheduler_failed", "refused")
