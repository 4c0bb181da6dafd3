"""The client and the command line need nothing that macOS or Windows lacks."""

import subprocess
import sys
from pathlib import Path

import watchbill

PACKAGE = Path(watchbill.__file__).parent
LINUX_ONLY = (
    "watchbill.runner",
    "watchbill._agent",
    "watchbill.cli.commands.join",
    "watchbill.integrations",
    "watchbill.__main__",
    "watchbill.cli.commands.run",
    "watchbill.cli.run_",
)
"""A command that needs Linux belongs in `_NEED_LINUX` of cli/group.py, and its modules here."""

_SESSION = """
import importlib, sys
import click
from click.testing import CliRunner
from watchbill.cli import main

def run(*words, status=0):
    done = CliRunner().invoke(main, words, catch_exceptions=False)
    assert done.exit_code == status, (words, done.output)
    return done.output

app, *modules = sys.argv[1:]
for module in modules:
    importlib.import_module(module)
assert "request" in run("--help")
for name in main.list_commands(click.Context(main)):
    run(name, "--help")
for name in ("run", "serve", "start"):
    assert f"`watchbill {name}` needs Linux" in run(name, "--flag", "--", "x", status=1)
assert "healthy" in run("status")
assert app in run("request", app, "--", "sleep", "600")
assert "released 1 node" in run("down", app)
"""


def test_every_module_loads_and_commands_work_or_say_that_they_need_linux(service, app):
    files = (path.relative_to(PACKAGE.parent).with_suffix("") for path in PACKAGE.rglob("*.py"))
    modules = [".".join(file.parts).removesuffix(".__init__") for file in files]
    portable = [name for name in modules if not name.startswith(LINUX_ONLY)]
    pretender = Path(__file__).with_name("not_linux.py")
    done = subprocess.run(
        [sys.executable, pretender, "win32", _SESSION, app, *portable],
        env=service.env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
