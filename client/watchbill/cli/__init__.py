"""The `watchbill` command. Its modules are internal; the commands and flags are the interface."""

import click

from watchbill.cli.group import LazyGroup

__all__ = ["main"]

_EPILOG = """Standard output holds only results. Progress, warnings and errors go to standard error.
Tables never cut a value short, though a narrow terminal loses the QUEUE column. Control characters
in messages are spelled out.

--json prints one object a line, as soon as it is known. Every field is present, under its name in
the protos. Enum values are lower-case words, times are RFC 3339 in UTC, and durations are seconds.
An unset time or `exit_code` is `null`.

\b
Exit status:
  0              Done.
  1              Failed.
  2              A bad flag, value or file, or a request that the service can never meet.
  129, 130, 143  Stopped by SIGHUP, Ctrl-C or SIGTERM.
"""


@click.group(
    cls=LazyGroup,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="watchbill", message="watchbill %(version)s")
def main() -> None:
    """Tell a distributed program where its supervisors are, and get it workers.

    `python -m watchbill` is the same program. `demo`, `doctor`, `serve`, `start` and `stop` need
    the `server` extra.

    \b
    Example:
      watchbill start
      watchbill request demo -n 2 -- python3 -m http.server {port} --bind {host}
      watchbill ls
      watchbill down demo

    Commands find the service through the client.json that `watchbill connect`, `start` or `serve`
    writes, unless a variable says otherwise. No flag takes a token, since `ps` would show it.

    \b
    Variables:
      WATCHBILL_SERVER      The service, as host:port. Separate replicas with commas.
      WATCHBILL_TOKEN       The token.
      WATCHBILL_TOKEN_FILE  A file that holds the token.
      WATCHBILL_CA          The path of the CA's certificate.
      WATCHBILL_INSECURE    1 turns TLS off, for `serve --insecure`.
      WATCHBILL_APP         The app, where a command may leave it out.
      WATCHBILL_STATE_DIR   The folder of client.json. Default: ~/.local/state/watchbill.

    An ID is a node's id, or its address together with --app. A set's id stands for all its ranks.

    \b
    Shell completion of commands, flags, apps, clusters and ids:
      eval "$(_WATCHBILL_COMPLETE=bash_source watchbill)"  # in ~/.bashrc
      eval "$(_WATCHBILL_COMPLETE=zsh_source watchbill)"  # in ~/.zshrc, after compinit
      _WATCHBILL_COMPLETE=fish_source watchbill | source  # in fish's completions/watchbill.fish
    """
