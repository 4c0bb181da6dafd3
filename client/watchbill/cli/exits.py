"""Gives commands their exit statuses for misuse (2) and for signals."""

import signal
from collections.abc import Callable
from typing import NoReturn

import click


class Misuse(click.ClickException):
    """Reports a bad value with exit status 2, without printing the command's usage."""

    exit_code = 2


class _Signalled(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.number = number


def interrupt_on_sigterm() -> None:
    """Makes SIGTERM and SIGHUP run the same clean-up as Ctrl-C."""

    def interrupt(number: int, _: object) -> NoReturn:
        outlive_hangup()
        raise _Signalled(number)

    signal.signal(signal.SIGTERM, interrupt)
    _on_hangup(interrupt)


def outlive_hangup() -> None:
    """Keeps SIGHUP from cutting a clean-up short. Both the shell and the kernel send one."""
    _on_hangup(lambda *_: None)


def _on_hangup(handler: Callable[[int, object], None]) -> None:
    # Under nohup it stays ignored. Windows has no such signal.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, handler)


def status_after(interruption: KeyboardInterrupt) -> int:
    return 128 + (interruption.number if isinstance(interruption, _Signalled) else signal.SIGINT)
