"""What a worker's program is given, once a real shell has had its say."""

import json
import os
import subprocess
import sys

import pytest

from watchbill._shared.placeholders import fill_placeholders
from watchbill.integrations._dask import shell
from watchbill.integrations._dask.jobqueue_command import script_command
from watchbill.integrations._dask.jobqueue_config import read_settings

VARIABLES = {"TWO": "a=1 b=2", "EMPTY": "", "ODD": "*'\"; $(false)"}


@pytest.fixture
def program(tmp_path):
    """It prints its arguments. Its path has a space."""
    path = tmp_path / "my python"
    path.write_text(f"#!{sys.executable} -IS\nimport sys, json; print(json.dumps(sys.argv[1:]))")
    path.chmod(0o755)
    return str(path)


def arguments_of(command):
    command = fill_placeholders(command, {"host": "10.0.0.7", "port": "7"})
    return json.loads(subprocess.check_output(command, env=os.environ | VARIABLES))


@pytest.mark.parametrize(
    ("items", "words"),
    [
        (["--resources GPU=1", "--x", "'a b'"], ["--resources", "GPU=1", "--x", "a b"]),
        (["--resources", "a=1 b=2"], ["--resources", "a=1 b=2"]),
        (["--preload", "x.py one"], ["--preload", "x.py", "one"]),
        (["--resources", "$TWO", "--x=${TWO}/y"], ["--resources", "a=1 b=2", "--x=a=1 b=2/y"]),
        (["$ODD", "a${EMPTY}b", "*", "$(false)"], [VARIABLES["ODD"], "ab", "*", "$(false)"]),
        (["$UNSET/x", "${UNSET}", "$1", "$"], ["$UNSET/x", "${UNSET}", "$1", "$"]),
        (["'$TWO'", r"\$TWO", '"it\'s $TWO"'], ["$TWO", "$TWO", "it's a=1 b=2"]),
    ],
)
def test_variables_that_are_set_are_replaced_and_never_split(program, items, words):
    assert arguments_of(shell.command(program, shell.split_arguments(items))) == words


def test_a_python_is_split_only_if_it_names_no_file(program):
    assert arguments_of(shell.command(program, ["-m"])) == ["-m"]
    assert arguments_of(shell.command(f"env '{program}' $TWO", ["-m"])) == ["a=1 b=2", "-m"]
    assert shell.command(sys.executable, ["-m"]) == [sys.executable, "-m"]


def test_jobqueues_values_are_parts_of_one_script(program):
    given = {
        "cores": 1,
        "memory": "8g",
        "python": f"X=1 '{program}'",
        "local_directory": "/scratch/$UNSET$((1 + 1))",
        "job_script_prologue": ["false", "if true; then", "OWN='{port}'", "fi"],
        "worker_extra_args": ["$TWO", '"$TWO"', "$(echo $OWN)", "--lifetime", 5],
    }
    settings = read_settings("slurm", None, given)
    command = script_command(settings, {}, nanny=True, protocol=None, security=None)
    words = arguments_of(command.node_options("tcp://login:1", "job")["command"])
    assert words[-7:] == ["/scratch/2", "a=1", "b=2", "a=1 b=2", "{port}", "--lifetime", "5"]
    assert {"8000000000", "--host=10.0.0.7"} <= set(words)
