"""`watchbill run`: checks what it was given, and settles the command's address and placeholders."""

import asyncio
import contextlib
import errno
import os
import shutil

import click

from watchbill._async_client import AsyncClient
from watchbill._convert import health_checks
from watchbill._shared.addresses import Address, parse_address
from watchbill._shared.placeholders import (
    default_ready_check,
    fill_placeholders,
    placeholders_in,
    prefixed_in,
)
from watchbill._shared.values import parse_duration
from watchbill._transport.settings import load_settings, read_choices
from watchbill.cli import options
from watchbill.cli.exits import Misuse
from watchbill.cli.group import GIVEN_ENVIRONMENT
from watchbill.cli.run_session import Listing, say, supervise
from watchbill.cli.run_shim import RunShim
from watchbill.cli.template_options import field_options
from watchbill.runner import network
from watchbill.runner.process.spawn import Launch, StartError

_OWN_PLACEHOLDERS = frozenset({"host", "port", "address", "app"})


def _parse_own_address(text: str) -> Address:
    address = parse_address(text, allow_any_port=True)
    if address.is_wildcard:
        raise ValueError(f"others cannot dial {address.host}; give this machine's name or address")
    return address


@click.command(cls=options.NeedsCommand)
@options.app_argument
@click.option(
    "--role",
    type=click.Choice(["supervisor", "worker"], case_sensitive=False),
    default="supervisor",
    show_default=True,
    help="What the program does for the app.",
)
@click.option(
    "--address",
    type=options.Parsed("host:port", _parse_own_address),
    help="Where it listens. Default: a free port, given to it as {host}, {port} and {address}.",
)
@options.ready_option
@field_options("health", "drain", "labels")
@click.option(
    "--ttl",
    type=options.DURATION,
    help="How long it stays listed if this machine goes silent. Default: 10s.",
)
@click.option(
    "--pings",
    is_flag=True,
    help="Send pings in place of heartbeats, which costs the service less. "
    "Not behind an HTTP/2 proxy, nor with a --ttl under 10s.",
)
@options.server_option
def run(
    app: str,
    command: list[str],
    role: str,
    address: Address | None,
    ready: str | None,
    health: str | None,
    drain: str | None,
    labels: dict[str, str],
    ttl: float | None,
    pings: bool,
    server: str | None,
) -> None:
    """Run a program here, registered as an app's member.

    It is listed as starting, as ready once its check passes, and as draining on SIGTERM or SIGINT.
    It is removed when it exits. With `--ready self`, the program registers itself instead. If
    another process registers the same address, this stops the program and exits with 1.

    Without --address it gets a free port, on the interface that leads to the service. The command
    may hold {host}, {port} and {address}, which it also gets as WATCHBILL_HOST, WATCHBILL_PORT and
    WATCHBILL_ADDRESS. {supervisor} waits for a ready supervisor's address.

    The program keeps the terminal, and Ctrl-C reaches it once. SIGTERM, SIGINT, SIGHUP, SIGQUIT,
    SIGUSR1 and SIGUSR2 are passed on. With --drain, SIGTERM is held back that long, or until a
    second one. The program must not daemonize: what it leaves behind gets SIGTERM, and SIGKILL 10 s
    later. Nothing outlives this command, even if it is killed.

    The exit status is the program's: 128 + N after signal N, 127 if the program is not found, and
    126 if it cannot be run.

    \b
    Example:
      watchbill run demo -- python3 -m http.server {port} --bind {host}
      watchbill run demo --address 127.0.0.1:8786 --ready tcp -- dask scheduler
    """
    check = ready or default_ready_check(command)
    try:
        listing = _listing(check, health, drain, labels, ttl, pings)
        _validate(command)
        with contextlib.closing(RunShim()) as shim:
            status = asyncio.run(_run(shim, app, command, role, address, listing, server))
    except StartError as error:
        failure = click.ClickException(str(error).removesuffix(", or set cwd"))
        vars(failure)["exit_code"] = error.exit_code
        raise failure from None
    raise click.exceptions.Exit(status)


def _listing(
    check: str,
    health: str | None,
    drain: str | None,
    labels: dict[str, str],
    ttl: float | None,
    pings: bool,
) -> Listing:
    flags = {"ttl": ttl, "pings": pings, "health": health, "drain": drain, "label": labels}
    for flag, value in flags.items():
        if check == "self" and value:
            raise Misuse(f"--{flag} has no effect where the program registers itself; leave it out")
    given = health_checks.parse(health or False)
    try:
        whole = health_checks.with_defaults(given, check)
    except ValueError as error:
        raise Misuse(f"--health: {error}") from None
    if given.restart_after:
        raise Misuse("--health: `run` only unlists, and restarts nothing; leave out restart_after")
    return Listing(check, whole, parse_duration(drain) if drain else 0, labels, ttl, pings)


def _validate(command: list[str]) -> None:
    if unknown := placeholders_in(command) - _OWN_PLACEHOLDERS - {"supervisor"}:
        name = min(unknown)
        if f"{{wb:{name}}}" in prefixed_in(command):
            name = f"wb:{name}"
        raise Misuse(
            f"{{{name}}} has a value only in a node that watchbill starts; "
            f"write the value itself, or {{{{{name}}}}} for that very text"
        )
    # Registering displaces whoever holds the address, so it is not done for a mere typing error.
    if not shutil.which(program := command[0]):
        exists = "/" in program and os.path.exists(program)
        raise StartError.of_exec(errno.EACCES if exists else errno.ENOENT, program, os.environ)


async def _run(
    shim: RunShim,
    app: str,
    command: list[str],
    role: str,
    address: Address | None,
    listing: Listing,
    server: str | None,
) -> int:
    async with AsyncClient(server) as client:
        await client.get_supervisors(app)  # Fails now if the service or the token will not do.
        values = {"app": app}
        if "supervisor" in placeholders_in(command):
            values["supervisor"] = await _ready_supervisor(client, app)
        ports = network.PortClaim()
        address = _complete_address(address, ports, server)
        values |= {"host": address.host, "port": str(address.port), "address": str(address)}
        env = dict(GIVEN_ENVIRONMENT)
        env |= {f"WATCHBILL_{name.upper()}": value for name, value in values.items()}
        if server:
            env["WATCHBILL_SERVER"] = server
        registration = None
        if listing.ready != "self":
            registration = await client.register(
                app,
                str(address),
                role=role,
                labels=listing.labels,
                ttl=listing.ttl,
                pings=listing.pings,
            )
        if listing.health:
            [listing.health.check] = fill_placeholders([listing.health.check], values)
        launch = Launch(fill_placeholders(command, values), env)
        return await supervise(shim, launch, registration, listing)


async def _ready_supervisor(client: AsyncClient, app: str) -> str:
    async with contextlib.aclosing(client.watch_supervisors(app)) as lists:
        current = await anext(lists)
        if current.stale or not current.addresses:
            say(f"waiting for app {app} to have a ready supervisor")
        while current.stale or not current.addresses:
            current = await anext(lists)
    return current.addresses[0]


def _complete_address(
    given: Address | None, ports: network.PortClaim, server: str | None
) -> Address:
    try:
        if given:
            return given if given.port else Address(given.host, ports.claim(0))
        service = load_settings(read_choices(server, None, None, None, os.environ)).servers[0]
        return Address(network.host_towards(service), ports.claim(0))
    except StartError as error:
        cause = str(error).partition(";")[0]
        raise click.ClickException(f"{cause}; give --address HOST:PORT") from None
