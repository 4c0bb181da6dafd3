"""The background process that opens the tunnel again after it breaks. It never prompts."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import IO

import click

from watchbill._shared.backoff import Backoff
from watchbill.cli.exits import interrupt_on_sigterm
from watchbill.cli.ssh import tunnel
from watchbill.cli.ssh.master import LoginError

_PID_FILE = "reconnect.pid"
_MOST_USELESS_LOGINS = 5


def lock(file: IO[str], *, wait: bool) -> bool:
    """Locks a file until every process has closed it. Returns False if another holds it."""
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        return False
    return True


def start(folder: Path) -> None:
    """Starts the process. It holds a lock on its pid file, so a stale pid is never signalled."""
    with open(folder / _PID_FILE, "w") as file:
        lock(file, wait=True)
        process = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=folder,
            env={**os.environ, "WATCHBILL_STATE_DIR": str(folder.parent)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[file.fileno()],
            start_new_session=True,
        )
        file.write(str(process.pid))


def stop(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError), open(folder / _PID_FILE, "r+") as file:
        if not lock(file, wait=False):
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(file.read()), signal.SIGTERM)
            lock(file, wait=True)


def _keep_open() -> None:
    """Ends if ssh would have to ask, or the service is gone. It never starts a service."""
    backoff, useless_logins = Backoff(first=1, longest=15), 0
    while useless_logins < _MOST_USELESS_LOGINS and (remote := tunnel.saved_remote()):
        remote.master.wait_until_closed()
        time.sleep(backoff.fail())
        try:
            remote.master.open(remote.destination, show=None)
            tunnel.attach(remote, remote.describe())
        except LoginError as error:
            if error.is_refusal:
                return
        except click.ClickException:
            # The next login may lead to the service's host.
            remote.master.close()
            useless_logins += 1
        else:
            backoff.reset()
            useless_logins = 0


if __name__ == "__main__":
    interrupt_on_sigterm()
    _keep_open()
