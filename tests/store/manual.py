"""Runs the manual's commands as they are written."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, heading, language="sh"):
    text = (ROOT / "docs" / page).read_text()
    section = text.split(f"# {heading}\n")[1].split("\n#")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def shell(script, env):
    """The arguments of a subprocess that runs the script."""
    return {"args": ["bash", "-e", "-o", "pipefail", "-c", script], "env": env}


def run(script, env, cwd=None):
    done = subprocess.run(**shell(script, env), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
