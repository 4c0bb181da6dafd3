"""`watchbill remote-end`, which `connect` and `forward` run on the login host. It is not public."""

import asyncio
import contextlib
import json
import math
import os
import select
import socket
import tempfile
import threading
from collections.abc import Coroutine
from typing import Any
from urllib.parse import urlsplit

import click

import watchbill
from watchbill._async_client import AsyncClient
from watchbill._client import Client
from watchbill._errors import NotFoundError, WatchbillError
from watchbill._proxy import serving
from watchbill._proxy.caddy import find_caddy
from watchbill._results import Node
from watchbill._shared.addresses import Address
from watchbill._transport.settings import choices_for, load_settings
from watchbill.cli import options
from watchbill.cli.commands.proxy import describe
from watchbill.cli.exits import Misuse
from watchbill.cli.ssh import tunnel
from watchbill.cli.ssh.master import SSH_FAILED
from watchbill.cli.ssh.remote import MARK, PROTOCOL, SILENCE_LIMIT

_LOOK_EVERY = 1.0


@click.command(context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@click.argument("protocol")
@click.option("--forward")
@click.option("--role")
@click.option("--template")
def remote_end(protocol: str, forward: str | None, role: str, template: str) -> None:
    """Describe this account's service, or give a forward its target until standard input ends."""
    if protocol != PROTOCOL:
        raise Misuse(f"watchbill {watchbill.__version__} has remote-end {PROTOCOL}, not {protocol}")
    if tunnel.own_file().parent.exists():
        raise click.ClickException(
            "it shares its state folder with the machine that connects, or has a tunnel of its "
            "own; set WATCHBILL_STATE_DIR to another folder before you connect, or run "
            "`watchbill disconnect` there"
        )
    if forward:
        asyncio.run(_while_attended(_forward(forward, role, template or None)))
    else:
        _answer(**_description())


def _answer(**fields: object) -> None:
    print(MARK + json.dumps(fields), flush=True)


def _description() -> dict[str, Any]:
    here = socket.gethostname()
    found: dict[str, Any] = {"host": here, "service_host": ""}
    try:
        settings = load_settings(choices_for(None))
        found["service_host"] = settings.host
        with Client(wait_for_service=0, outage_timeout=options.READ_OUTAGE_TIMEOUT) as client:
            client.get_status()
            dashboard = _dashboard(client, here)
    except WatchbillError as error:
        is_chosen = os.environ.get("WATCHBILL_SERVER", "").strip()
        return found | {"problem": str(error), "may_start": not is_chosen}
    return found | {
        "servers": [str(server) for server in settings.servers],
        "dashboard": dashboard,
        "token": settings.token,
        "ca": (settings.ca or b"").decode(),
        "insecure": settings.insecure,
    }


def _dashboard(client: Client, here: str) -> str:
    """Returns the dashboard's address, or "" if this host cannot reach one."""
    try:
        link = client.create_dashboard_link()
    except WatchbillError:
        return ""
    url = urlsplit(link.url)
    address = Address(url.hostname or "", url.port or 0)
    return "" if address.is_loopback and link.host != here else str(address)


async def _while_attended(work: Coroutine[Any, Any, None]) -> None:
    """Cancels `work` once standard input ends or is silent. ssh would leave it running."""
    task, loop = asyncio.create_task(work), asyncio.get_running_loop()

    def listen() -> None:
        while select.select([0], [], [], SILENCE_LIMIT)[0] and os.read(0, 1024):
            pass
        loop.call_soon_threadsafe(task.cancel)

    threading.Thread(target=listen, daemon=True).start()
    with contextlib.suppress(asyncio.CancelledError):
        await task
    # As after a broken connection, so that a laptop that was only suspended starts again.
    raise click.exceptions.Exit(SSH_FAILED)


async def _forward(name: str, role: str, template: str | None) -> None:
    async with AsyncClient(outage_timeout=math.inf) as client:
        node = None
        if name.startswith("n-"):
            with contextlib.suppress(NotFoundError):  # An app may have such a name.
                node = await client.get_node(name)
        await (_follow_node(client, node) if node else _proxy(client, name, role, template))


async def _follow_node(client: AsyncClient, node: Node) -> None:
    """Names the node's address, and each new one that a restart gives it."""
    last = None
    while not node.state.ended:
        if node.address != (last or ""):
            if node.address:
                _answer(target=node.address)
        elif last is None:
            _answer(note=f"Waiting for {node.id} to have an address.")
        last = node.address
        await asyncio.sleep(_LOOK_EVERY)
        node = await client.get_node(node.id)
    raise click.ClickException(f"{node.id} has ended; `watchbill describe {node.id}` says why")


async def _proxy(client: AsyncClient, app: str, role: str, template: str | None) -> None:
    """Runs the app's proxy on a Unix socket, which only this account can reach."""
    program = find_caddy()
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := os.path.join(folder, "proxy"))
        listener.listen(socket.SOMAXCONN)
        _answer(target=path)

        def report(ready: serving.Ready) -> None:
            _answer(note=describe(ready, app, role, template, serving.DEFAULT_HOLD))

        updates = client.watch_members(app, role=role, template=template)
        await serving.serve(program, listener, updates, report, lambda text: _answer(note=text))
