"""Ways for a command to end, other than success (0) and click.ClickException (1)."""

import signal
from typing import NoReturn

import click


class Misuse(click.ClickException):
    """A bad value, where the command's usage would be no help."""

    exit_code = 2


class _Terminated(KeyboardInterrupt):
    pass


def interrupt_on_sigterm() -> None:
    """From now on, SIGTERM runs the same clean-up as Ctrl-C."""

    def interrupt(*_: object) -> NoReturn:
        raise _Terminated

    signal.signal(signal.SIGTERM, interrupt)


def status_after(interruption: KeyboardInterrupt) -> int:
    return 128 + (signal.SIGTERM if isinstance(interruption, _Terminated) else signal.SIGINT)
