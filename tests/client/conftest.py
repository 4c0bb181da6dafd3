import os

import pytest


@pytest.fixture(autouse=True)
def state_dir(monkeypatch, tmp_path):
    """Keeps the tests from finding a service that the developer runs."""
    for name in list(os.environ):
        if name.startswith("WATCHBILL_"):
            monkeypatch.delenv(name)
    folder = tmp_path / "client-state"
    folder.mkdir()
    monkeypatch.setenv("WATCHBILL_STATE_DIR", str(folder))
    return folder
