import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest

from watchbill.cli import main

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "cli.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


@pytest.mark.slow
@pytest.mark.manual
def test_the_examples_run(service, tmp_path):
    clean_up = "kill $(jobs -p) 2>/dev/null || true; wait; watchbill down demo >&2"
    script = "\n".join([f"trap '{clean_up}' EXIT", *blocks("sh")])
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", script],
        env=service.env | {"PATH": path},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("\nhello\n")


def test_every_command_is_listed():
    reference = (DOCS / "reference/cli.md").read_text()
    for name in main.list_commands(click.Context(main)):
        assert f"\n## `watchbill {name}`\n" in reference, name
