"""A queue's `setup`, in a real Bash."""

import json
import os
import subprocess
import sys

from watchbill.runner.environment import as_set_up
from watchbill_server.drivers.common import RunnerOptions, setup_lines

SHOW = f"exec {sys.executable} -c 'import json, os; print(json.dumps(dict(os.environ)))'"


def run(folder, *setup, **options):
    lines = setup_lines(RunnerOptions(setup=list(setup), **options))
    (folder / "job.sh").write_text("\n".join([*lines, SHOW]))
    env = {"PATH": os.environ["PATH"], "PYTHONUSERBASE": "/earlier"}
    return subprocess.run(["bash", "job.sh"], cwd=folder, env=env, capture_output=True, text=True)


def test_only_a_lines_own_status_counts_and_a_failing_line_is_named(tmp_path):
    (tmp_path / "profile").write_text("grep -q x /dev/null\nset -u\n")
    fine = ["source profile", "if [ -e x ]; then", "false", "fi", "[ -e x ] && source x", "cd /"]
    assert run(tmp_path, *fine).returncode == 0
    failed = run(tmp_path, *fine, "grep -q 'x' /dev/null", "echo unreached")
    assert (failed.returncode, failed.stdout) == (1, "")
    assert failed.stderr.endswith("failed with status 1 at line 7: grep -q 'x' /dev/null\n")
    (tmp_path / "profile").write_text("true\ntrue\nfalse\n")
    assert run(tmp_path, "true", ". profile").stderr.endswith("at line 2: . profile\n")


def test_what_would_break_the_runner_is_kept_for_the_command(tmp_path):
    given = {"PYTHONHOME": "/no/where", "PYTHONPATH": "a b\n'c'", "PATH": "/nowhere"}
    exports = (f'export {name}="{value}"' for name, value in given.items())
    runners = json.loads(run(tmp_path, *exports, "unset PYTHONUSERBASE").stdout)
    assert (runners["PYTHONPATH"], runners["PYTHONUSERBASE"]) == ("", "/earlier")
    commands = as_set_up(runners)
    assert given.items() <= commands.items()
    assert not [name for name in commands if name.startswith(("WATCHBILL", "PYTHONUSERBASE"))]


def test_a_runner_that_needs_the_setups_variables_gets_them(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "elsewhere.py").touch()
    done = run(tmp_path, "export PYTHONPATH=lib", runner_command=f"{sys.executable} -m elsewhere")
    assert json.loads(done.stdout)["PYTHONPATH"] == "lib"
