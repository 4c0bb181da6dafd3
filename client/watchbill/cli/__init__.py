"""The `watchbill` command. Its modules are internal; the commands and flags are the interface."""

import click

from watchbill.cli.group import LazyGroup

__all__ = ["main"]


@click.group(
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="watchbill", message="watchbill %(version)s")
def main() -> None:
    """Tell a distributed program where its supervisors are, and get it workers.

    Commands find the service through WATCHBILL_SERVER, WATCHBILL_TOKEN and WATCHBILL_CA, or else
    through the file that `watchbill connect`, `start` or `serve` writes.

    \b
    Example:
      watchbill start
      watchbill request demo -n 2 -- python3 -m http.server {port} --bind {host}
      watchbill ls
      watchbill down demo

    \b
    Shell completion (for zsh, write zsh_source; for fish, fish_source):
      eval "$(_WATCHBILL_COMPLETE=bash_source watchbill)"
    """
