"""Finds a command by name, importing that command alone, and turns errors into exit statuses."""

import importlib
import io
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from watchbill._errors import InvalidArgumentError, WatchbillError
from watchbill._shared.client_files import is_connected
from watchbill.cli.exits import Misuse, status_after
from watchbill.cli.output.text import printable

# Each command's name, and the module in `commands` that defines it under that name.
_BUILT_IN = {
    "apps": "list_apps",
    "ca": "ca",
    "clusters": "clusters",
    "connect": "connect",
    "dashboard": "dashboard",
    "describe": "ls",
    "disconnect": "connect",
    "down": "apps",
    "events": "events",
    "exec": "exec",
    "forward": "forward",
    "history": "apps",
    "hosts": "clusters",
    "jobs": "jobs",
    "join": "join",
    "logs": "logs",
    "ls": "ls",
    "members": "members",
    "proxy": "proxy",
    "reconstruct": "release",
    "release": "release",
    "request": "request",
    "restart": "apps",
    "rollback": "apps",
    "run": "run",
    "scale": "apps",
    "status": "status",
    "supervisors": "supervisors",
    "token": "tokens",
    "up": "apps",
    "wait": "release",
    "xds-bootstrap": "xds_bootstrap",
}
_HIDDEN = {"remote-end": "remote_end"}
_ENTRY_POINT_GROUP = "watchbill.commands"
# Elsewhere these are not even imported.
_NEED_LINUX = {"demo", "join", "run", "serve", "start", "stop"}

# As it was given to us, for handing on to a user's program.
GIVEN_ENVIRONMENT = dict(os.environ)


class SuggestingGroup(click.Group):
    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name[:1] == "-" or ctx.resilient_parsing or self.get_command(ctx, name):
            return super().resolve_command(ctx, args)
        from watchbill._shared.values import suggest

        hint = suggest(name.lower(), self.list_commands(ctx))
        raise click.UsageError(f"no such command {name!r}; {hint}", ctx)


class LazyGroup(SuggestingGroup):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        return super().main(*args, **kwargs)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, *rest = args
        is_run = not (ctx.resilient_parsing or {*ctx.help_option_names} & {*rest})
        if name in ("start", "stop") and is_run and is_connected(os.environ):
            from watchbill.cli.commands.connect import run_there

            return name, _stand_in(name, "", lambda: ctx.exit(run_there(name, rest))), []
        return super().resolve_command(ctx, args)

    def list_commands(self, ctx: click.Context) -> list[str]:
        from importlib.metadata import entry_points

        return sorted({*_BUILT_IN, *entry_points(group=_ENTRY_POINT_GROUP).names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _NEED_LINUX and sys.platform != "linux":
            return _stand_in(cmd_name, "Needs Linux.", lambda: _ask_for_linux(cmd_name))
        if not (file := (_BUILT_IN | _HIDDEN).get(cmd_name)):
            return _load_entry_point(cmd_name)
        # gRPC's own lines would only repeat, less clearly, what we report.
        # It stays out of os.environ, which --export-env passes on.
        os.putenv("GRPC_VERBOSITY", os.environ.get("GRPC_VERBOSITY", "NONE"))
        module = importlib.import_module(f"watchbill.cli.commands.{file}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interruption:
            ctx.exit(status_after(interruption))
        except click.ClickException as error:
            error.message = printable(error.message)  # type: ignore[misc]
            raise
        except InvalidArgumentError as error:
            raise Misuse(printable(str(error))) from None
        except BrokenPipeError:
            raise  # click ends quietly on this one.
        except (WatchbillError, OSError) as error:
            raise click.ClickException(printable(str(error))) from None
        except ModuleNotFoundError as error:
            if ctx.invoked_subcommand in _BUILT_IN:
                raise
            _ask_for_server_extra(str(ctx.invoked_subcommand), error.name)


def _load_entry_point(name: str) -> click.Command | None:
    from importlib.metadata import entry_points

    for entry_point in entry_points(group=_ENTRY_POINT_GROUP, name=name):
        try:
            command: click.Command = entry_point.load()
        except ModuleNotFoundError as error:
            return _uninstalled_command(name, error.name)
        return command
    return None


def _uninstalled_command(name: str, missing: str | None) -> click.Command:
    text = "Needs the server extra: pip install '.[server]' in a checkout of watchbill."
    command = _stand_in(name, text, lambda: _ask_for_server_extra(name, missing))
    command.short_help = "Needs the server extra: pip install '.[server]'"
    return command


def _stand_in(name: str, text: str, callback: Callable[[], None]) -> click.Command:
    """Returns a command that takes any arguments, in place of one that does not run here."""
    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    return click.Command(name, settings, callback, help=text)


def _ask_for_linux(name: str) -> NoReturn:
    raise click.ClickException(
        f"`watchbill {name}` needs Linux; run it on a Linux machine or in WSL, or use a cluster's "
        "service with `watchbill connect ssh://USER@HOST`"
    )


def _ask_for_server_extra(name: str, missing: str | None) -> NoReturn:
    raise click.ClickException(
        f"`watchbill {name}` needs the server extra, and module {missing!r} is not installed; "
        "run pip install '.[server]' in a checkout of watchbill"
    )
