import re
import subprocess
import sys
from pathlib import Path

import pytest

import watchbill

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.manual
def test_the_examples_run(service, client, app, tmp_path):
    assert EXAMPLES
    for example in EXAMPLES:
        script = example.replace("127.0.0.1:7400", service.address).replace("demo", app)
        ran = subprocess.run(
            [sys.executable, "-c", script],
            env=service.env,
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert (ran.returncode, ran.stderr) == (0, ""), example
        assert client.list_nodes(app) == []


def test_every_method_and_error_is_described():
    methods = [f"Client.{name}" for name in dir(watchbill.Client) if not name.startswith("_")]
    errors = [name for name in watchbill.__all__ if name.endswith("Error")]
    reference = (DOCS / "reference/python.md").read_text()
    assert [name for name in methods + errors if f"`{name}`" not in reference] == []
