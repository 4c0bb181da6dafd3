"""The examples in the pages on drivers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tomli

from tests.support import SLEEP, eventually

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_configs_give_nodes(own_service):
    (local,), (dummy,) = (examples(f"backends/{name}.md", "toml") for name in ("local", "dummy"))
    with own_service(config=local + dummy).client() as client:
        client.request_workers("demo", 1, command=SLEEP, queue="sim/main")
        assert client.request_worker("demo", command=SLEEP, queue="here/default").pid
        (simulated,) = eventually(
            lambda: [n for n in client.list_nodes("demo") if n.simulated and n.state == "ready"]
        )
        assert simulated.host == "host-1"


@pytest.mark.timeout(600)
@pytest.mark.slow
@pytest.mark.manual
def test_the_example_driver_passes_the_contract(tmp_path):
    for source in examples("drivers.md", "python"):
        (tmp_path / source.partition("\n")[0].removeprefix("# ")).write_text(source)
    (project,) = examples("drivers.md", "toml")
    ((group, points),) = tomli.loads(project)["project"]["entry-points"].items()
    # What installing the package would leave.
    (installed := tmp_path / "toy-1.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: toy\nVersion: 1\n")
    lines = [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (installed / "entry_points.txt").write_text("\n".join(lines))
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'runs'}", "test_toy.py"],
        cwd=tmp_path,
        env={**os.environ, "PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "skipped" not in ran.stdout
