"""The manual's recipe, on the real nginx."""

import contextlib
import os
import re
import shutil
import socket
from pathlib import Path

from tests.support import eventually, fetch
from tests.systems.polyglot.programs import Program, without_proxies

MANUAL = (Path(__file__).parents[3] / "docs/traffic.md").read_text()
CONFIG = """
daemon off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    {temporary}
    {upstream}
    server {{ listen {address}; location / {{ proxy_pass http://demo; }} }}
}}
"""


def block(language):
    [text] = re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)
    return text


def test_nginx_follows_the_members(service, app, join, stack, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = " ".join(f"{kind}_temp_path temp;" for kind in kinds)
    config = CONFIG.format(temporary=temporary, upstream=block("nginx"), address=address)
    (tmp_path / "nginx.conf").write_text(config)
    (tmp_path / "workers.conf").touch()
    nginx = tmp_path / "nginx"
    nginx.write_text(
        f'#!/bin/sh\nexec {shutil.which("nginx")} -p {tmp_path} -c nginx.conf -e stderr "$@"'
    )
    nginx.chmod(0o755)
    stack.enter_context(Program([nginx])).until((tmp_path / "nginx.pid").exists)

    script = block("bash").replace("http://127.0.0.1:7480", service.http).replace("demo", app)
    env = {"WATCHBILL_TOKEN": service.token, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    stack.enter_context(
        Program(["bash", "-c", script], cwd=tmp_path, env=without_proxies(service.env) | env)
    )

    def answering():
        with contextlib.suppress(OSError):
            return {fetch(address).strip() for _ in range(10)}

    first, second = join(), join()
    eventually(lambda: answering() == {first.address, second.address})
    first.leave()
    eventually(lambda: answering() == {second.address})
