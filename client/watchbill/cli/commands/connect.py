"""`watchbill connect` and `disconnect`, and what `start` and `stop` do in between."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click

from watchbill._transport.settings import OVERRIDES
from watchbill.cli import options
from watchbill.cli.exits import Misuse, interrupt_on_sigterm
from watchbill.cli.output.text import remark, show
from watchbill.cli.ssh import reconnect, tunnel
from watchbill.cli.ssh.master import Destination, Master, parse_destination
from watchbill.cli.ssh.remote import Remote


@click.command()
@click.argument("destination", type=options.Parsed("url", parse_destination), required=False)
@click.option(
    "--remote-command",
    type=options.WORD,
    metavar="TEXT",
    help="How the shell there runs watchbill. Default: watchbill.",
)
def connect(destination: Destination | None, remote_command: str | None) -> None:
    """Send every command to a cluster, through ssh.

    It starts your service there if none runs. Clients on this machine then use that service, until
    `watchbill disconnect`. With no DESTINATION, it repairs the tunnel that there is.

    \b
    Example:
      watchbill connect ssh://me@login.example.edu
      watchbill connect ssh://login --remote-command 'module load python && watchbill'
    """
    if sys.platform == "win32":
        raise click.ClickException(
            "`watchbill connect` needs an ssh that shares connections, which Windows lacks; "
            "run it in WSL"
        )
    if not shutil.which("ssh"):
        raise click.ClickException("ssh is not on PATH; install OpenSSH's client")
    last = tunnel.saved_remote()
    if last and destination in (None, last.destination):
        destination, remote_command = last.destination, remote_command or last.command
    elif destination is None:
        raise Misuse("say where to connect, as in `watchbill connect ssh://me@login.example.edu`")
    elif last and last.master.is_open():
        raise click.ClickException(
            f"commands already go to {last.destination}; run `watchbill disconnect` first"
        )
    remote = Remote(Master(tunnel.own_file().parent), destination, remote_command or "watchbill")
    with _logged_in(remote):
        service = remote.describe()
        if service.get("may_start"):
            _start_service(remote, service["host"])
            service = remote.describe()
        tunnel.attach(remote, service)
    where = f" on {service['service_host']}" if service["service_host"] else ""
    show(f"Commands now go to the service{where}, through {destination}.")
    for warning in _warnings(service):
        remark(f"Warning: {warning}")


@click.command()
def disconnect() -> None:
    """Close the tunnel of `watchbill connect`.

    The service and its nodes run on. Commands go to this machine's service again, if it has one.

    \b
    Example:
      watchbill disconnect
    """
    last, folder = tunnel.saved_remote(), tunnel.own_file().parent
    if folder.exists():
        with _alone():
            Master(folder).close()
            shutil.rmtree(folder)
    if last:
        show(f"Disconnected from {last.destination}. Its service and nodes run on.")
    else:
        show("There was no connection.")


def run_there(name: str, arguments: Sequence[str]) -> int:
    """Runs `start` or `stop` on the login host, and returns its exit status."""
    if not (remote := tunnel.saved_remote()):
        raise click.ClickException(f"{tunnel.own_file()} is damaged; run `watchbill disconnect`")
    remark(f"Running this on {remote.destination}.")
    with _logged_in(remote):
        status = remote.start(name, *arguments, stdout=None, stderr=None).wait()
        # Its ports may have changed.
        if name == "start" and not status and "problem" not in (service := remote.describe()):
            tunnel.attach(remote, service)
    return status


@contextlib.contextmanager
def _alone() -> Iterator[None]:
    """Keeps other commands, and the process that reconnects, from changing the tunnel."""
    folder = tunnel.own_file().parent
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as file:
        if not reconnect.lock(file, wait=False):
            remark("Waiting for another `watchbill connect` to finish.")
            reconnect.lock(file, wait=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        reconnect.stop(folder)
        yield


@contextlib.contextmanager
def _logged_in(remote: Remote) -> Iterator[None]:
    """Opens the connection if need be. If the block fails, what it opened is closed."""
    interrupt_on_sigterm()
    master = remote.master
    with _alone():
        was_open = tunnel.saved_remote() is not None and master.is_open()
        try:
            if not was_open:
                master.close()  # A `connect` that was killed may have left one.
                master.open(remote.destination, show=remark)
            yield
        except BaseException:
            if not was_open:
                master.close()
            raise
        finally:
            if tunnel.saved_remote():
                reconnect.start(master.folder)
            else:
                shutil.rmtree(master.folder)


def _start_service(remote: Remote, host: str) -> None:
    with remote.start("start", stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        assert process.stdout
        for line in process.stdout:
            remark(f"{host}: {line.rstrip()}")
            if line.startswith("Found neither"):
                remark(
                    f"Warning: Nodes will run on {host} itself. If its scheduler is on PATH only "
                    "after you log in, run `watchbill stop`, and connect with "
                    f"--remote-command '. /etc/profile; {remote.command}'."
                )
    if process.returncode:
        raise click.ClickException(
            f"`watchbill start` failed on {host}; do there what it says above"
        )


def _warnings(service: dict[str, Any]) -> Iterator[str]:
    for name in OVERRIDES:
        if os.environ.get(f"WATCHBILL_{name}", "").strip():
            yield f"WATCHBILL_{name} is set here, and overrides this connection. Unset it."
    if service["insecure"]:
        yield "The service asks for no token, so every account of this machine can use it."
