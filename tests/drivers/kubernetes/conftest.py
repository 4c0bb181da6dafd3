import pytest


@pytest.fixture(autouse=True)
def _no_real_cluster(monkeypatch, tmp_path):
    """A test that names no kubeconfig must not find this machine's."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("NO_PROXY", "*")
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
