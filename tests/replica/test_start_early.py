"""What `watchbill start` settles before it would start a service."""

import asyncio
import dataclasses
import json
import os
from types import SimpleNamespace

import pytest

import watchbill
from tests.support import run_cli
from watchbill_server.store.state_folder.ownership import Ownership


def test_the_current_folder_does_not_replace_modules(tmp_path, monkeypatch):
    (tmp_path / "click.py").write_text("raise SystemExit('the wrong module')")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(watchbill.InvalidArgumentError, match="not a duration"):
        watchbill.start(idle_timeout="soon")


def test_a_service_on_another_host_is_found_without_the_scheduler(tmp_path):
    for name in ("etcd", "personal"):
        (tmp_path / name).mkdir()
    record = {"host": "other", "pid": os.getpid(), "process_start": 1, "address": "other:1"}
    record.update(config="", digest="", drivers=["slurm"])
    (tmp_path / "personal/serving.json").write_text(json.dumps(record))
    user = SimpleNamespace(env={**os.environ, "PATH": "", "WATCHBILL_STATE_DIR": str(tmp_path)})
    ownership = Ownership(tmp_path)
    ownership.owner = dataclasses.replace(ownership.owner, host="other")
    asyncio.run(ownership.acquire(None))
    try:
        assert "already runs on other" in run_cli(user, "start", "--scheduler=slurm").stdout
    finally:
        ownership.release()
    assert "not on PATH" in run_cli(user, "start", "--scheduler=slurm", check=False).stderr
