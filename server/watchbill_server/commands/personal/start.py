"""`watchbill start`. The server is imported only by the process that may become the service."""

import hashlib
import os
import socket
from dataclasses import dataclass
from pathlib import Path

import click

from watchbill._shared.addresses import Address, parse_address
from watchbill._shared.schedulers import TITLES
from watchbill_server.commands import serve
from watchbill_server.commands.personal.background import fork_to_background
from watchbill_server.replica.personal_record import Record, RecordFile


@dataclass(frozen=True)
class Arguments:
    config: Path | None
    scheduler: str | None
    listen: Address | None
    advertise: Address | None
    idle_timeout: float | None
    digest: str
    """Empty unless a config or an address is given."""

    def needs_restart(self, running: Record) -> bool:
        return self.digest not in ("", running.digest)


def _duration(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    from watchbill._shared.values import parse_duration

    try:
        return None if text is None else parse_duration(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option(
    "--config",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="A TOML file. If it has changed, the service is restarted, and nodes run on.",
)
@click.option(
    "--scheduler",
    type=click.Choice([*TITLES, "local"], case_sensitive=False),
    help="Use this one, or fail. Default: the first of these that is found.",
)
@click.option(
    "--idle-timeout",
    callback=_duration,
    metavar="DURATION",
    help="End after this long with no live node, member or open call. Default: never.",
)
@click.option(
    "--listen",
    callback=serve.address_option,
    metavar="HOST:PORT",
    help="Where to listen. Default: a free port, on loopback unless there is a scheduler.",
)
@click.option(
    "--advertise",
    callback=serve.address_option,
    metavar="HOST:PORT",
    help="Where compute hosts reach this machine. Port 0 is the one it listens on.",
)
@click.option("--print-config", is_flag=True, help="Print what it finds as a config, and exit.")
def start(
    config: Path | None,
    scheduler: str | None,
    idle_timeout: float | None,
    listen: Address | None,
    advertise: Address | None,
    print_config: bool,
) -> None:
    """Start your own service in the background, on the scheduler that is found.

    It returns once the service is up, or says where it already runs.

    \b
    Example:
      watchbill start
      watchbill start --print-config > watchbill.toml
      watchbill start --config watchbill.toml
    """
    if print_config:
        if config:
            raise click.UsageError("--print-config has no use with --config; give only one")
        from watchbill_server.commands.personal import detection

        click.echo(detection.config_text(detection.find_scheduler(scheduler)), nl=False)
        return
    serve.check_advertised(advertise)
    digest = _digest(config, listen, advertise)
    arguments = Arguments(config, scheduler, listen, advertise, idle_timeout, digest)
    state_dir = serve.state_folder()
    file = RecordFile(state_dir)
    phase, record = file.read()
    if record and phase == "serving" and record.runs_here() and not arguments.needs_restart(record):
        use_running(file, record, arguments)
        return
    detach = fork_to_background()
    serve.check_address_space()
    from watchbill_server.commands.personal.service import run_service

    run_service(arguments, state_dir, detach)


def use_running(file: RecordFile, record: Record, arguments: Arguments) -> None:
    """Says where the service runs. Raises if it is of no use to the caller."""
    if arguments.scheduler and arguments.scheduler not in record.drivers:
        raise click.ClickException(
            f"The service already runs {record}, and has no {arguments.scheduler} cluster. "
            "Run `watchbill stop`, and try again."
        )
    file.note_use(may_end=arguments.idle_timeout is not None)
    with_config = f", with the config {record.config}" if record.config else ""
    click.echo(f"The service already runs {record}, at {record.address}{with_config}.")
    if record.host != socket.gethostname() and parse_address(record.address).is_loopback:
        click.echo(
            f"Warning: Only programs on {record.host} reach that address. "
            "To move the service here, run `watchbill stop` and start it again.",
            err=True,
        )


def _digest(config: Path | None, listen: Address | None, advertise: Address | None) -> str:
    if not (config or listen or advertise):
        return ""
    given: list[object] = [listen, advertise]
    if config:
        if not config.is_file() or not os.access(config, os.R_OK):
            raise click.UsageError(f"{config}: it is not a file that can be read; check the path")
        with config.open("rb") as file:
            # Paths in a config are relative to its folder.
            given += [file.read(2**21), str(config.resolve().parent)]
    return hashlib.sha256(repr(given).encode()).hexdigest()
