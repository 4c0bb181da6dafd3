"""`watchbill serve`. The server is imported only when it runs, so that `--help` stays quick."""

import contextlib
import logging
import os
import resource
import signal
from collections.abc import Callable, Coroutine, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import platformdirs

from watchbill._shared import address_space, schedulers
from watchbill._shared.addresses import Address, parse_address

if TYPE_CHECKING:
    from watchbill_server.config import Config

_LEAST_ROOM = 512 * 2**20


def address_option(_: click.Context, __: click.Parameter, text: str | None) -> Address | None:
    try:
        return None if text is None else parse_address(text, allow_any_port=True)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option("--config", type=click.Path(path_type=Path), metavar="FILE", help="A TOML file.")
@click.option(
    "--listen",
    callback=address_option,
    metavar="HOST:PORT",
    help="Where to listen. Port 0 picks a free one. Default: 127.0.0.1:7400.",
)
@click.option(
    "--advertise",
    callback=address_option,
    metavar="HOST:PORT",
    help="Where jobs and other replicas reach this one. Port 0 is the one it listens on.",
)
@click.option(
    "--http",
    callback=address_option,
    metavar="HOST:PORT",
    help="Where to serve the dashboard and metrics, with TLS unless on loopback. "
    "Default: 127.0.0.1:7480, if that is free.",
)
@click.option("--etcd", metavar="URL,...", help="Use this etcd instead of running one.")
@click.option("--insecure", is_flag=True, help="No TLS and no tokens. For loopback only.")
@click.option("--after-restore", is_flag=True, help="Begin a new epoch on a restored snapshot.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    help="Lines for people, or one object a line. Default: text.",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    help="The least severe lines to log. Default: info.",
)
def serve(
    config: Path | None,
    listen: Address | None,
    advertise: Address | None,
    http: Address | None,
    etcd: str | None,
    insecure: bool,
    after_restore: bool,
    log_format: str | None,
    log_level: str | None,
) -> None:
    """Run the service. Nodes keep running when it stops.

    It keeps its files in WATCHBILL_STATE_DIR, or the user's state folder. The addresses and the
    log's settings are also keys of the config, such as log_level. A flag wins over the file.

    Programs of the same account find it through the client.json that it writes to that folder. The
    next `serve` takes over the nodes. With port 0, it takes the same port again when it can.

    \b
    Example:
      watchbill serve --listen 127.0.0.1:7400
    """
    check_address_space()
    quieten_grpc()
    from watchbill_server.replica.main import Options, run_replica
    from watchbill_server.store.etcd.external import parse_endpoints
    from watchbill_server.telemetry.log_format import log_to_stderr

    loaded = read_config(config)
    if etcd is not None:
        try:
            parse_endpoints(etcd.split(","))
        except ValueError as error:
            raise click.BadParameter(str(error), param_hint="--etcd") from None
    check_advertised(advertise)
    settings = loaded.settings
    listen = listen or settings.listen or Address("127.0.0.1", 7400)
    http = http or settings.http
    if insecure and not listen.is_loopback and not settings.allow_insecure:
        raise click.UsageError(
            f"--insecure on {listen} would let anyone on the network run commands as you. "
            "Listen on loopback, or set allow_insecure = true in the config."
        )
    if insecure and http and not http.is_loopback and not settings.allow_insecure:
        raise click.UsageError(
            f"--insecure with HTTP on {http} would let anyone on the network read commands and "
            "logs. Give --http a loopback address, or set allow_insecure = true in the config."
        )
    log_to_stderr(
        as_json=(log_format or settings.log_format) == "json", level=log_level or settings.log_level
    )
    if not config and (found := schedulers.installed()):
        logging.getLogger(__name__).warning(
            "With no config, nodes run on this machine. To run them on %s, use `watchbill start`.",
            schedulers.TITLES[found[0]],
        )
    options = Options(
        config=loaded,
        state_dir=state_folder(),
        listen=listen,
        advertise=advertise or settings.advertise,
        http=http,
        etcd=etcd.split(",") if etcd else (),
        insecure=insecure,
        after_restore=after_restore,
    )
    run(lambda: run_replica(options), options.state_dir)


def state_folder() -> Path:
    folder = os.environ.get("WATCHBILL_STATE_DIR") or platformdirs.user_state_dir("watchbill")
    return Path(folder).expanduser().absolute()


def read_config(path: Path | None, found: Mapping[str, dict[str, Any]] | None = None) -> "Config":
    from watchbill_server.config import load_config

    try:
        return load_config(path, found)
    except ValueError as error:
        raise click.UsageError(f"{path}: {error}") from None


def check_advertised(address: Address | None) -> None:
    if address and address.is_wildcard:
        raise click.BadParameter(
            f"nobody can dial {address}; give this machine's name or address",
            param_hint="--advertise",
        )


def check_address_space() -> None:
    if not address_space.economize(_LEAST_ROOM):
        raise click.ClickException(f"The service cannot start. {address_space.advice()}")


def quieten_grpc() -> None:
    """Turns off gRPC's own log, which repeats our errors. Nodes do not inherit this."""
    if "GRPC_VERBOSITY" not in os.environ:
        os.environ["GRPC_VERBOSITY"] = "NONE"
        import grpc

        # It reads the variable once, when its first channel is made.
        grpc.insecure_channel("unix:unused").close()
        del os.environ["GRPC_VERBOSITY"]


def run(service: Callable[[], Coroutine[Any, Any, None]], state_dir: Path) -> bool:
    """Runs the service until it ends. Returns whether a signal ended it."""
    import asyncio

    import uvloop

    from watchbill_server.errors import StartupError, StoreError
    from watchbill_server.util.files import why_unwritable

    async def until_signalled() -> bool:
        replica = asyncio.create_task(service())
        stopping = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, stopping.set)
        replica.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
        was_signalled = replica.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await replica
        return was_signalled

    # Each member and runner holds a connection, and the usual soft limit is 1,024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        return uvloop.run(until_signalled())
    except (StartupError, StoreError) as error:
        raise click.ClickException(str(error)) from None
    except OSError as error:
        raise click.ClickException(
            f"{why_unwritable(state_dir, error)} "
            "If that cannot be mended, set WATCHBILL_STATE_DIR to a folder that you can write."
        ) from None
    except click.ClickException:
        raise
    except Exception:
        logging.getLogger(__name__).exception("Stopping after a bug. Nodes keep running.")
        raise SystemExit(1) from None
