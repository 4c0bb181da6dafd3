"""Members for a proxy, and `watchbill proxy` in front of them."""

import contextlib
import json
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from benchmarks.rows._baselines import child
from watchbill._proxy.caddy import find_caddy
from watchbill._shared import programs
from watchbill_server.testing import Service


@contextlib.contextmanager
def caddy_on(listener: socket.socket, config: dict[str, Any]) -> Iterator[str]:
    command = [str(find_caddy()), "run", "--config", "-"]
    env = programs.bare_environment() | {"HOME": "/dev/null"}
    # A session of its own, as the proxy's Caddy has, since Linux may share CPU out by session.
    options = {"env": env, "pass_fds": [listener.fileno()], "start_new_session": True}
    with child(command, stdin=subprocess.PIPE, **options) as process:
        assert process.stdin
        process.stdin.write(json.dumps(config).encode())
        process.stdin.close()
        yield "{}:{}".format(*listener.getsockname())


@contextlib.contextmanager
def http_member() -> Iterator[str]:
    """A server that costs little, and answers with its own address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        answer = {"handler": "static_response", "body": "{}:{}".format(*listener.getsockname())}
        server = {
            "listen": [f"fd/{listener.fileno()}"],
            "protocols": ["h1"],
            "automatic_https": {"disable": True},
            "routes": [{"handle": [answer]}],
        }
        config = {"admin": {"disabled": True}, "apps": {"http": {"servers": {"member": server}}}}
        with caddy_on(listener, config) as address:
            yield address


@contextlib.contextmanager
def proxy(service: Service, app: str) -> Iterator[str]:
    command = [sys.executable, "-m", "watchbill", "proxy", app, "--listen=127.0.0.1:0"]
    with child(command, env=service.env, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield process.stdout.readline().decode().split()[-1]
