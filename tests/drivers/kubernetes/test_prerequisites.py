"""What a replica needs before it leads a Kubernetes cluster."""

import json

from tests.drivers.batch import driver_from


def test_a_replica_needs_the_kubeconfig_and_its_plugin(tmp_path):
    file, plugin = tmp_path / "kubeconfig", tmp_path / "plugin"
    driver = driver_from(tmp_path, "kubernetes", "image = 'python'", f"kubeconfig = '{file}'")
    assert str(file) in driver.missing_prerequisite()

    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": str(plugin)}}
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": user}],
    }
    file.write_text(json.dumps(kubeconfig))
    assert f"{plugin} is not found" in driver.missing_prerequisite()

    plugin.touch(0o755)
    assert not driver.missing_prerequisite()
