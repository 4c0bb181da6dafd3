"""`watchbill stop`. It signals no process: the service sees its record renamed, and ends."""

import socket
import time
from pathlib import Path

import click

from watchbill.runner.process import processes
from watchbill_server.commands import serve
from watchbill_server.replica.personal_record import Record, RecordFile

_LOOK_EVERY = 0.05
_STOP_TIMEOUT = 90.0
"""Longer than NFS caches a folder's entries by default."""
_MOST_APPS_SHOWN = 20


@click.command()
def stop() -> None:
    """Stop the service that `watchbill start` started. Nodes keep running.

    It works from any machine that shares the state folder.

    \b
    Example:
      watchbill down demo
      watchbill stop
    """
    import asyncio

    state_dir = serve.state_folder()
    file = RecordFile(state_dir)
    phase, record = file.read()
    was_running = record is not None and record.runs_here()
    file.ask_to_stop()
    from watchbill_server.store.state_folder.ownership import last_owner

    owner = last_owner(state_dir)
    if owner and not owner.released and str(owner) != str(record):
        if owner.host != socket.gethostname() or processes.find(owner.pid):
            raise click.ClickException(
                f"The service {owner} was started with `watchbill serve`. "
                "If it still runs, stop it there: with Ctrl-C, or through whatever started it."
            )
        record = None
    if record and record.host == socket.gethostname():
        record = record if was_running else None
    elif record and phase == "stopped" and (not owner or owner.released):
        record = None
    if not record:
        click.echo("No service is running.")
        return
    if record.host != socket.gethostname():
        click.echo(f"Asked the service {record} to stop, through the state folder.")
    asyncio.run(until_ended(state_dir, record))
    _, ended = file.read()
    if ended and ended.left_running is not None and str(ended) == str(record):
        click.echo(f"Stopped the service {record}. {_left_running(ended.left_running)}")
    else:
        click.echo(
            f"The service {record} gives no sign of life. Any nodes that it had keep running: "
            "after `watchbill start`, `watchbill ls` shows them."
        )


async def until_ended(state_dir: Path, record: Record) -> None:
    """Waits for a service that was asked to stop, until it has or gives no sign of life."""
    import asyncio

    from watchbill_server.store.state_folder.ownership import TAKEN_AFTER, last_owner

    began = renewed_at = time.monotonic()
    last = None
    while time.monotonic() - began < _STOP_TIMEOUT:
        if (owner := last_owner(state_dir)) != last:
            last, renewed_at = owner, time.monotonic()
        is_silent = time.monotonic() - renewed_at > TAKEN_AFTER
        if record.host == socket.gethostname():
            if not record.runs_here():
                return
            if is_silent:
                break
        elif not owner or owner.released or str(owner) != str(record) or is_silent:
            return
        await asyncio.sleep(_LOOK_EVERY)
    raise click.ClickException(
        f"The service {record} was asked to stop, and has not. It may be frozen: "
        f"see {state_dir / 'service.log'}, or kill that process. Nodes keep running."
    )


def _left_running(apps: dict[str, int]) -> str:
    if not apps:
        return "No node is left running."
    total = sum(apps.values())
    shown = ", ".join(f"{app}: {count}" for app, count in list(apps.items())[:_MOST_APPS_SHOWN])
    return (
        f"It leaves {total} node{'s' * (total != 1)} running or queued ({shown}).\n"
        "`watchbill start` takes them over again, and `watchbill down APP` then ends them."
    )
