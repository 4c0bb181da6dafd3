"""Moves this process into the background, while its command waits until it is ready."""

import contextlib
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path

_LARGEST_LOG = 10 * 2**20


def fork_to_background() -> Callable[[Path], None]:
    """Returns in a child with a session of its own, which must have no threads yet.

    The child keeps the terminal until it calls the result with the path of its log. The parent
    then exits with 0, or with the child's status if that ends first.
    """
    ready, tell_ready = os.pipe()
    if child := os.fork():
        os.close(tell_ready)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: os.kill(child, signal.SIGTERM))
        status = 0 if os.read(ready, 1) else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os._exit(status if status >= 0 else 128 - status)
    os.setsid()
    # An inherited pipe or lock would keep whoever ran the command waiting.
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if descriptor > 2 and (descriptor == ready or os.get_inheritable(descriptor)):
                os.close(descriptor)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)

    def detach(log: Path) -> None:
        if log.exists() and log.stat().st_size > _LARGEST_LOG:
            log.replace(log.with_suffix(".log.1"))
        output = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
            os.dup2(output, stream.fileno())
        os.close(output)
        with contextlib.suppress(BrokenPipeError):
            os.write(tell_ready, b"\n")
        os.close(tell_ready)

    return detach
