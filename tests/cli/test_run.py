import os
import pty
import signal
import subprocess
import sys

import pytest

from tests.support import HTTP_SERVER, eventually, fetch, is_running

# Prints each signal that it gets, and exits with 7 after SIGUSR1.
SIGNAL_ECHO = """
import signal, sys
wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("listening", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGUSR1:
    print("got", number.name, flush=True)
sys.exit(7)
"""
WITH_A_CHILD = ["sh", "-c", "setsid sleep 600 & echo $$ $! > pids.new; mv pids.new pids; wait"]


def states(client, app):
    return [member.state for member in client.list_members(app).members]


def pids_in(folder):
    eventually((folder / "pids").exists)
    return [int(word) for word in (folder / "pids").read_text().split()]


def test_a_program_is_listed_from_its_readiness_until_its_exit(cli, client, app, tmp_path):
    gate = 'until [ -e go ]; do sleep 0.02; done; exec "$@"'
    run = cli.start("run", app, "--", "sh", "-c", gate, "-", *HTTP_SERVER)
    eventually(lambda: states(client, app) == ["starting"])
    (tmp_path / "go").touch()
    (address,) = eventually(lambda: client.get_supervisors(app).addresses)
    assert fetch(address)
    run.terminate()
    assert run.ends() == 128 + signal.SIGTERM
    assert states(client, app) == []


def test_signals_and_the_exit_status_are_passed_on(cli, client, app):
    run = cli.start("run", app, "--address", "[::1]:9", "--", sys.executable, "-c", SIGNAL_ECHO)
    run.says("listening")
    run.says("registered and ready")
    run.send_signal(signal.SIGHUP)
    run.says("got SIGHUP")
    assert states(client, app) == ["ready"]
    run.send_signal(signal.SIGINT)
    run.says("got SIGINT")
    eventually(lambda: states(client, app) == ["draining"])
    run.send_signal(signal.SIGUSR1)
    assert run.ends() == 7


def test_a_terminal_s_ctrl_c_arrives_once(cli, client, app, tmp_path):
    keyboard, terminal = pty.openpty()
    take_terminal = (
        "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
        "os.execv(sys.executable, [sys.executable, '-m', 'watchbill', *sys.argv[1:]])"
    )
    program = [sys.executable, "-c", "print(input(), flush=True)" + SIGNAL_ECHO]
    with subprocess.Popen(
        [sys.executable, "-c", take_terminal, "run", app, "--address", "here:9", "--", *program],
        env=cli.env,
        stdin=terminal,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as run:
        try:
            os.write(keyboard, b"typed\n")
            assert [run.stdout.readline() for _ in range(2)] == ["typed\n", "listening\n"]
            os.write(keyboard, b"\x03")
            assert run.stdout.readline() == "got SIGINT\n"
            eventually(lambda: states(client, app) == ["draining"])
            run.send_signal(signal.SIGUSR1)
            assert (run.stdout.read(), run.wait()) == ("", 7)
        finally:
            run.kill()
            os.close(keyboard)
            os.close(terminal)


def test_placeholders_and_variables_agree(cli, client, app):
    show = "echo {host} {port} {supervisor}\n"
    show += "echo $WATCHBILL_HOST $WATCHBILL_PORT $WATCHBILL_SUPERVISOR"
    run = cli.start("run", app, "--role", "worker", "--", "sh", "-c", show)
    run.says("to have a ready supervisor")
    with client.register(app, "boss:1", state="ready"):
        assert run.ends() == 0
    filled, variables = run.out.splitlines()
    host, port, supervisor = filled.split()
    assert (filled, host, port.isdigit(), supervisor) == (variables, "127.0.0.1", True, "boss:1")


def test_with_self_it_leaves_registering_to_the_program(cli, app):
    program = "from watchbill import Client; print(Client().list_members().members)"
    assert cli("run", app, "--ready", "self", "--", sys.executable, "-c", program).stdout == "()\n"


def test_when_displaced_it_stops_its_command(cli, client, app, tmp_path):
    run = cli.start("run", app, "--address", "here:9", "--", *WITH_A_CHILD)
    pids = pids_in(tmp_path)
    with client.register(app, "here:9", state="ready"):
        assert run.ends() == 1
        assert states(client, app) == ["ready"]
    assert "displaced" in run.err
    assert not any(map(is_running, pids))


def test_its_command_does_not_outlive_it(cli, client, app, tmp_path):
    run = cli.start("run", app, "--address", "here:9", "--", *WITH_A_CHILD)
    pids = pids_in(tmp_path)
    run.kill()
    eventually(lambda: not any(map(is_running, pids)) and not states(client, app))


@pytest.mark.parametrize(
    ("program", "status", "cure"),
    [("no-such-program", 127, "full path"), ("./plain", 126, "chmod +x")],
)
def test_a_command_that_cannot_run_displaces_nobody(
    cli, client, app, tmp_path, program, status, cure
):
    (tmp_path / "plain").touch()
    with client.register(app, "here:9", state="ready"):
        assert cure in cli("run", app, "--address", "here:9", "--", program, status=status).stderr
        assert states(client, app) == ["ready"]


def test_a_script_with_windows_line_ends_is_explained(cli, client, app, tmp_path):
    (tmp_path / "script").write_bytes(b"#!/bin/sh\r\n")
    (tmp_path / "script").chmod(0o755)
    assert "line ends" in cli("run", app, "--", "./script", "{port}", status=127).stderr
    assert states(client, app) == []


def test_a_command_with_no_placeholder_gets_a_port_through_its_environment(cli, app):
    assert cli("run", app, "--", "sh", "-c", "echo $WATCHBILL_PORT").stdout.strip().isdigit()
