"""A connection that drops while `request` waits."""

import os
import pty
import signal
import subprocess

from tests.cli.conftest import WATCHBILL
from tests.support import eventually, is_running

NEVER_READY = ["--ready", "tcp", "--", "sleep", "600"]


def started(client, app):
    return eventually(lambda: [node for node in client.list_nodes(app) if node.pid])[0]


def test_a_lost_terminal_releases_the_request(cli, client, app):
    near, far = pty.openpty()
    request = subprocess.Popen(
        ["setsid", "--ctty", *WATCHBILL, "request", app, *NEVER_READY],
        env=cli.env | {"TERM": "xterm"},
        stdin=far,
        stdout=far,
        stderr=far,
    )
    cli.started.append(request)
    os.close(far)
    shown = b""
    while b"starting" not in shown:
        shown += os.read(near, 4096)
    node = started(client, app)
    os.close(near)
    request.send_signal(signal.SIGHUP)  # As the shell does, after the kernel.
    assert request.wait(30) == 128 + signal.SIGHUP
    assert client.get_node(node.id).reason == "released"
    assert not is_running(node.pid)


def test_under_nohup_it_goes_on(cli, client, app):
    request = subprocess.Popen(
        ["nohup", *WATCHBILL, "request", app, *NEVER_READY],
        env=cli.env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    cli.started.append(request)
    started(client, app)
    request.send_signal(signal.SIGHUP)
    request.send_signal(signal.SIGTERM)
    assert request.wait(30) == 128 + signal.SIGTERM
