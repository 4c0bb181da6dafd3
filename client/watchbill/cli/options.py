"""The options, value types and connection that commands share."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from watchbill._client import Client
from watchbill._convert import arguments
from watchbill._convert.template_fields import READY_HELP
from watchbill._errors import WatchbillError
from watchbill._results import Node
from watchbill._shared import values
from watchbill._shared.placeholders import parse_ready_check
from watchbill.cli.exits import Misuse
from watchbill.cli.output.text import remark

CommandT = TypeVar("CommandT", bound=Callable[..., Any])

_COMPLETION_SECONDS = 2.0

# Commands print their own messages for whatever the client would log.
logging.getLogger("watchbill").addHandler(logging.NullHandler())


class _WarningRemarks(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        remark(f"Warning: {record.getMessage()}")


values.log.addHandler(_WarningRemarks())

READ_OUTAGE_TIMEOUT = 2
"""Seconds for which a read-only command retries. It is short, so that an outage shows soon."""


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A click type that reads values with a function that raises ValueError with a hint."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(_as_utf8(value))
        except ValueError as error:
            self.fail(str(error), param, ctx)


def _as_utf8(word: str) -> str:
    """Recovers text that an ASCII locale could not decode."""
    try:
        return word.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise ValueError("it holds bytes that are not UTF-8; give plain text") from None


def not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty; give a value")
    return text.strip()


TEXT = Parsed("text", str)
WORD = Parsed("text", not_blank)
NAME = Parsed("name", values.parse_name)
DURATION = Parsed("duration", values.parse_duration)


def whole_number(least: int) -> Parsed:
    return Parsed("n", arguments.whole_number(least))


class TakesCommand(click.Command):
    """Gives the callback all that follows `--` as `command`, and takes a command nowhere else."""

    allow_extra_args = True
    command_usage = "[-- COMMAND...]"

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        try:
            stray = super().parse_args(ctx, args[:end])
        except click.NoSuchOption as error:
            if end < len(args) or error.possibilities:
                raise
            ctx.fail(f"no such option {error.option_name!r}; put -- before a command to run")
        if stray and not ctx.resilient_parsing:
            ctx.fail(f"unexpected argument {stray[0]!r}; put -- before a command to run")
        ctx.params["command"] = args[end + 1 :]
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), self.command_usage]


class NeedsCommand(TakesCommand):
    command_usage = "-- COMMAND..."

    def invoke(self, ctx: click.Context) -> Any:
        if not ctx.params["command"]:
            ctx.fail("no command is given; put -- and the command to run at the end")
        return super().invoke(ctx)


def _completer(candidates: Callable[[Client, click.Context], Iterable[str]]) -> Any:
    def complete(ctx: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
        try:
            with Client(ctx.params.get("server"), wait_for_service=0, outage_timeout=0) as client:
                # A service that has frozen must not freeze the shell.
                deadline = threading.Timer(_COMPLETION_SECONDS, client.close)
                deadline.daemon = True
                deadline.start()
                return [word for word in candidates(client, ctx) if word.startswith(incomplete)]
        except WatchbillError:
            return []

    return complete


def complete_ids(*, include_ended: bool) -> Any:
    return _completer(
        lambda client, ctx: dict.fromkeys(
            name
            for node in client.list_nodes(ctx.params.get("app"), include_ended=include_ended)
            for name in (node.id, node.node_set)
            if name
        )
    )


complete_apps = _completer(lambda client, _: (app.name for app in client.list_apps()))
complete_sets = _completer(lambda client, _: (each.id for each in client.list_node_sets()))
complete_clusters = _completer(lambda client, _: (each.name for each in client.list_clusters()))
complete_tokens = _completer(lambda client, _: (token.name for token in client.list_tokens()))
complete_jobs = _completer(lambda client, _: (job.id for job in client.list_jobs()))

app_argument = click.argument("app", type=NAME, shell_complete=complete_apps)
id_argument = click.argument(
    "name", metavar="ID", type=WORD, shell_complete=complete_ids(include_ended=True)
)
app_option = click.option(
    "--app",
    type=NAME,
    shell_complete=complete_apps,
    help="The node's app. Needed where an address is given for ID.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
ready_option = click.option(
    "--ready",
    type=Parsed("check", parse_ready_check),
    help=READY_HELP,
)
server_option = click.option(
    "--server",
    metavar="HOST:PORT",
    help="The service, if not the one in WATCHBILL_SERVER or on this machine.",
)


def client_options(command: CommandT) -> CommandT:
    """Adds --json and --server."""
    return json_option(server_option(command))


def is_set_id(name: str) -> bool:
    return name.startswith("s-") and ":" not in name


def find_nodes(client: Client, app: str | None, name: str) -> list[Node]:
    """Returns the named node, or the named set's nodes by rank."""
    if not is_set_id(name):
        return [find_node(client, app, name)]
    if nodes := client.get_node_set(app, name).nodes:
        return list(nodes)
    raise click.ClickException(f"the set {name} has ended, and its nodes are no longer kept")


def find_node(client: Client, app: str | None, node: str) -> Node:
    if ":" in node and not (app or client.app):
        raise Misuse(f"{node!r} is an address, which names a node only within an app; add --app")
    return client.get_node(app, node)
