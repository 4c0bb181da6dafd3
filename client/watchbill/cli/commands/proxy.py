"""`watchbill proxy`."""

import asyncio
import errno
import functools
import logging
import socket

import click

from watchbill._async_client import AsyncClient
from watchbill._proxy import serving
from watchbill._proxy.caddy import find_caddy
from watchbill._proxy.dns import MOST_MEMBERS
from watchbill._shared import programs
from watchbill._shared.addresses import Address, parse_address
from watchbill._transport.settings import choices_for
from watchbill.cli import options
from watchbill.cli.output.text import remark, show, show_json

_LONGEST_HOLD = 86400

template_option = click.option(
    "--template", type=options.NAME, help="Only the nodes of this template."
)
role_option = click.option(
    "--role",
    type=click.Choice(["worker", "supervisor"], case_sensitive=False),
    default="worker",
    help="Whose requests these are. Default: worker.",
)
listen_option = click.option(
    "--listen",
    type=options.Parsed("host:port", functools.partial(parse_address, allow_any_port=True)),
    default="127.0.0.1:8000",
    help="Where to listen; port 0 picks a free one. Default: 127.0.0.1:8000.",
)


@click.command()
@options.app_argument
@template_option
@role_option
@listen_option
@click.option(
    "--hold",
    type=options.DURATION,
    default=f"{serving.DEFAULT_HOLD:g}s",
    help="How long a request waits while no member takes it. Default: 60s.",
)
@options.client_options
def proxy(
    app: str,
    template: str | None,
    role: str,
    listen: Address,
    hold: float,
    as_json: bool,
    server: str | None,
) -> None:
    """Give an app's ready members one address, until interrupted.

    It carries HTTP, gRPC and WebSockets to the member with the fewest open requests. Anyone who can
    reach the address can call the members.

    It needs the `proxy` or `server` extra. With --json, each line is its `address`, the `members`
    that it uses, and whether that list is `stale`.

    \b
    Example:
      watchbill proxy demo --listen 127.0.0.1:8000
    """
    if hold > _LONGEST_HOLD:
        raise click.BadParameter("it is over the limit of a day; give less", param_hint="--hold")
    if choices_for(server).uses_tunnel:
        remark(f"Warning: This machine may not reach the members. Try `watchbill forward {app}`.")
    programs.log.addHandler(logging.StreamHandler())

    async def main(listener: socket.socket) -> None:
        address = Address(listen.host, listener.getsockname()[1])
        is_first = True

        def report(ready: serving.Ready) -> None:
            nonlocal is_first
            if as_json:
                members = [str(one) for one in ready.addresses]
                show_json({"address": str(address), "members": members, "stale": ready.stale})
                return
            if is_first:
                show(f"Listening on {address}")
            is_first = False
            remark(describe(ready, app, role, template, hold))

        async with AsyncClient(server) as client:
            updates = client.watch_members(app, role=role, template=template)
            await serving.serve(program, listener, updates, report, remark, hold)

    with listening(listen) as listener:
        program = find_caddy()
        asyncio.run(main(listener))


def listening(address: Address) -> socket.socket:
    """Binds the address here, since Caddy would silently share a port that is in use."""
    try:
        family, *_, where = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        return socket.create_server(where[:2], family=family, backlog=socket.SOMAXCONN)
    except (OSError, UnicodeError) as error:
        is_taken = getattr(error, "errno", None) == errno.EADDRINUSE
        cause = "the port is in use" if is_taken else error
        raise click.ClickException(
            f"cannot listen on {address}: {cause}; give --listen a free address of this machine"
        ) from None


def describe(ready: serving.Ready, app: str, role: str, template: str | None, hold: float) -> str:
    members = f"{role}s of {app}" + (f" with the template {template}" if template else "")
    count = len(ready.addresses)
    if ready.stale:
        return f"The list is unknown for now; keeping the last {count} {members}."
    if count > MOST_MEMBERS:
        return f"Warning: {count} {members} are ready, and only {MOST_MEMBERS} get requests."
    if not count:
        return f"No {members} are ready; each request waits up to {hold:g} s for one."
    return f"Ready {members}: {count}."
