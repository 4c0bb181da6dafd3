"""Gives commands their exit statuses for misuse (2) and for signals."""

import signal
from typing import NoReturn

import click


class Misuse(click.ClickException):
    """Reports a bad value with exit status 2, without printing the command's usage."""

    exit_code = 2


class _Terminated(KeyboardInterrupt):
    pass


def interrupt_on_sigterm() -> None:
    """Makes SIGTERM run the same clean-up as Ctrl-C."""

    def interrupt(*_: object) -> NoReturn:
        raise _Terminated

    signal.signal(signal.SIGTERM, interrupt)


def status_after(interruption: KeyboardInterrupt) -> int:
    return 128 + (signal.SIGTERM if isinstance(interruption, _Terminated) else signal.SIGINT)
