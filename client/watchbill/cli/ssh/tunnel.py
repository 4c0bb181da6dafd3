"""Forwards the service's ports, and writes the client.json that sends clients through them."""

import json
import os
import socket
from pathlib import Path
from typing import Any

import click

from watchbill._shared.addresses import Address, parse_address
from watchbill._shared.client_files import client_file, tunnel_file
from watchbill.cli.ssh.master import Master, parse_destination
from watchbill.cli.ssh.remote import Remote

_LOOPBACK = "127.0.0.1"


def own_file() -> Path:
    return tunnel_file(client_file(os.environ))


def saved_remote() -> Remote | None:
    """Returns where `watchbill connect` led, unless it has been undone."""
    if not (saved := _saved()):
        return None
    master = Master(own_file().parent)
    return Remote(master, parse_destination(saved["destination"]), saved["remote_command"])


def attach(remote: Remote, service: dict[str, Any]) -> None:
    """Sends clients to the service that `Remote.describe` gave, or raises with why it cannot."""
    if "problem" in service:
        raise click.ClickException(_out_of_reach(remote, service))
    if not any(map(remote.master.reaches, service["servers"])):
        raise click.ClickException(
            f"{remote.destination} forbids port forwarding; ask its administrators to allow it "
            "(AllowTcpForwarding local), connect to another login host, or run watchbill there"
        )
    before = _saved().get("ports", {})
    targets = [*service["servers"], *filter(None, [service["dashboard"]])]
    for target in before.keys() - targets:
        remote.master.cancel(Address(_LOOPBACK, before[target]), target)
    ports = {target: _forward(remote.master, target, before.get(target)) for target in targets}
    _write(own_file().with_name("ca.pem"), service["ca"])
    saved = {
        "server": service["servers"],
        "host": service["service_host"],
        "token": service["token"],
        "ca": "ca.pem" if service["ca"] else "",
        "insecure": service["insecure"],
        "tunnel": {
            "destination": str(remote.destination),
            "remote_command": remote.command,
            "ports": ports,
        },
    }
    _write(own_file(), json.dumps(saved, indent=2))


def _out_of_reach(remote: Remote, service: dict[str, Any]) -> str:
    if service["service_host"] in ("", service["host"]):
        return f"on {remote.destination}: {service['problem']}"
    better = remote.destination._replace(host=service["service_host"])
    return (
        f"{remote.destination} led to {service['host']}, which cannot reach the service on "
        f"{better.host}; connect to that host by its own name, as in `watchbill connect {better}`, "
        "or move the service with `watchbill stop` there"
    )


def _forward(master: Master, target: str, last_port: int | None) -> int:
    """Keeps the last port where it can, since a browser may have it open."""
    if last_port and master.forward(Address(_LOOPBACK, last_port), target):
        return last_port
    with socket.create_server((_LOOPBACK, 0)) as trial:
        listen = Address(*trial.getsockname())
    if not master.forward(listen, str(parse_address(target))):
        raise click.ClickException(f"ssh could not listen on {listen}; try again")
    return listen.port


def _saved() -> dict[str, Any]:
    try:
        return dict(json.loads(own_file().read_text())["tunnel"])
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return {}  # A damaged file is replaced by the next `connect`.


def _write(path: Path, text: str) -> None:
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(text, encoding="utf-8")
    draft.replace(path)
