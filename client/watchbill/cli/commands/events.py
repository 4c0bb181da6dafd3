"""`watchbill events`."""

import warnings

import click

from watchbill._client import Client
from watchbill._results import Event
from watchbill.cli import options
from watchbill.cli.output.text import format_time, printable, remark, show, show_json


@click.command()
@click.argument("app", type=options.NAME, required=False, shell_complete=options.complete_apps)
@click.option("-f", "--follow", is_flag=True, help="Go on printing events as they happen.")
@click.option("--after", metavar="CURSOR", type=options.WORD, help="Start after this event.")
@click.option("--from-now", is_flag=True, help="Start after the newest event, and follow.")
@click.option(
    "--kind", "kinds", type=options.WORD, multiple=True, help="Only this kind. May be repeated."
)
@options.client_options
def events(
    app: str | None,
    follow: bool,
    after: str | None,
    from_now: bool,
    kinds: tuple[str, ...],
    as_json: bool,
    server: str | None,
) -> None:
    """Print what has happened to apps, nodes and sets, oldest first.

    --json gives each event's cursor, from which --after resumes with no gap and no repeat.

    With --json, each line is an `Event`.

    \b
    Example:
      watchbill events demo
      watchbill events --follow --kind node_failed --json
    """
    with Client(server, outage_timeout=options.READ_OUTAGE_TIMEOUT) as client:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            stream = client.watch_events(
                app,
                kinds=[kind for listed in kinds for kind in listed.split(",") if kind.strip()],
                after=after,
                from_now=from_now,
                follow=follow or from_now,
            )
        for warning in caught:
            remark(f"Warning: {warning.message}")
        found = False
        for event in stream:
            found = True
            if as_json:
                show_json(event)
            else:
                show(_line(event))
    if not (found or as_json):
        remark("There are no such events.")


def _line(event: Event) -> str:
    data = " ".join(f"{key}={value}" for key, value in event.data.items())
    subject = event.node_id or event.node_set or event.template
    parts = [format_time(event.time), event.app, f"{event.kind:23}", subject, event.address]
    parts += [event.line, event.message.partition("\n")[0], data]
    parts.append(event.token_name and f"by {event.token_name}")
    return printable("  ".join(filter(None, parts)), keep="").rstrip()
