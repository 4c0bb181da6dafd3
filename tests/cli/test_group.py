import importlib.metadata
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from watchbill.cli import main


def invoke(*args):
    return CliRunner().invoke(main, args, prog_name="watchbill")


def command_paths(command=main, path=()):
    yield path
    if isinstance(command, click.Group):
        ctx = click.Context(command)
        for name in command.list_commands(ctx):
            yield from command_paths(command.get_command(ctx, name), (*path, name))


@pytest.mark.parametrize("path", list(command_paths()), ids=" ".join)
def test_help_has_an_example_of_that_command(path):
    result = invoke(*path, "--help")
    assert result.exit_code == 0
    assert " ".join(["watchbill", *path]) in result.output.partition("Example")[2]


def test_version():
    assert invoke("--version").output == f"watchbill {importlib.metadata.version('watchbill')}\n"


@pytest.mark.parametrize(
    ("typed", "meant"), [("relase", "release"), ("serv", "serve"), ("token craete", "create")]
)
def test_a_mistyped_command_suggests_the_nearest(typed, meant):
    result = invoke(*typed.split())
    assert result.exit_code == 2
    assert f"did you mean {meant!r}?" in result.output


@pytest.mark.parametrize(
    ("line", "cause", "cure"),
    [
        ("request a/b", "'APP'", "letters, digits"),
        ("request a -n 0", "--count", "from 1"),
        ("request a -n 99999999999", "--count", "whole number"),
        ("request a --cpu 0", "--cpu", "above 0"),
        ("request a --cpu -1", "--cpu", "above 0"),
        ("request a --cpu nan", "--cpu", "above 0"),
        ("request a --gpus -1", "--gpus", "from 0"),
        ("request a --memory lots", "--memory", "512MiB"),
        ("request a --memory 4", "--memory", "with its unit"),
        ("request a --timeout soon", "--timeout", "30s"),
        ("request a --walltime 1:30", "--walltime", "1m30s or 1h30m"),
        ("request a --ready udp", "--ready", "http:/path"),
        ("request a --env =1", "--env", "NAME=VALUE"),
        ("request a --resource gpu", "--resource", "NAME=VALUE"),
        ("request a --per-host 2", "--per-host", "add --together"),
        ("request a --together --per-host 0", "--per-host", "from 1"),
        ("exec s-1", "no command", "put --"),
        ("exec n-1 -- true", "not a set's id", "watchbill ls"),
        ("request a sleep 5", "'sleep'", "put -- before"),
        ("request a python -m x", "'-m'", "put -- before"),
        ("request -- sleep 5", "Missing argument 'APP'", "--help"),
        ("request a -- echo \udcff", "not UTF-8", "plain text"),
        ("run a --address nowhere -- true", "--address", "host:port"),
        ("run a --address h:70000 -- true", "--address", "65535"),
        ("run a --address 0.0.0.0:80 -- true", "cannot dial", "this machine's"),
        ("run a --ttl 0 -- true", "--ttl", "above 0"),
        ("run a --ready self --ttl 5 -- true", "--ttl", "leave it out"),
        ("run a --ready self --pings -- true", "--pings", "leave it out"),
        ("run a -- echo {rank}", "{rank}", "{{rank}}"),
        ("run a", "no command", "put --"),
        ("ls --server nowhere", "server", "host:port"),
        ("describe 127.0.0.1:80", "is an address", "--app"),
        ("token create t --scope root", "--scope", "admin"),
    ],
    ids=ascii,
)
def test_misuse_names_the_cause_and_the_cure(line, cause, cure):
    result = invoke(*line.split())
    assert result.exit_code == 2
    assert cause in result.output
    assert cure in result.output


def run_main(prelude, *args, env=None):
    program = f"import sys\n{prelude}\nfrom watchbill.cli import main\nmain(prog_name='watchbill')"
    return subprocess.run(
        [sys.executable, "-c", program, *args], env=env, capture_output=True, text=True
    )


@pytest.mark.parametrize("args", [["serve", "--insecure"], ["demo"]])
def test_server_commands_say_how_to_install_the_extra(args, cli_alone):
    extra = ["aetcd", "cryptography", "filelock", "grpc_health", "psutil", "rattler", "uvloop"]
    done = run_main(f"sys.modules.update(dict.fromkeys({extra}))", *args, env=cli_alone.env)
    assert done.returncode == 1
    assert "pip install '.[server]'" in done.stderr
    assert "Traceback" not in done.stderr


def test_ls_imports_only_what_it_needs(service):
    prelude = "import atexit; atexit.register(lambda: print(*sys.modules))"
    done = run_main(prelude, "ls", env=service.env)
    assert done.returncode == 0
    assert not {"rich", "pydantic", "watchbill_server"} & set(done.stdout.split())


def complete(cli, line):
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    done = cli(env={"_WATCHBILL_COMPLETE": "bash_complete", **words})
    assert done.stderr == ""
    return [item.partition(",")[2] for item in done.stdout.split()]


def test_completion_offers_commands_apps_and_nodes(cli, client, app):
    node = client.request_worker(app, command=["sleep", "600"])
    assert complete(cli, "watchbill rel") == ["release"]
    assert complete(cli, f"watchbill request {app}") == [app]
    assert complete(cli, f"watchbill release --app {app} ") == [node.id]


def test_completion_is_quietly_empty_without_a_service(cli_alone):
    assert complete(cli_alone, "watchbill logs ") == []


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_a_completion_script(shell):
    env = {"_WATCHBILL_COMPLETE": f"{shell}_source"}
    result = CliRunner().invoke(main, env=env, prog_name="watchbill")
    assert f"_WATCHBILL_COMPLETE={shell}_complete" in result.output
