"""Starts the personal service by running `watchbill start`, since the server is not imported."""

import logging
import os
import subprocess
import sys
from datetime import timedelta
from typing import TYPE_CHECKING

from watchbill._errors import ConfigurationError, InvalidArgumentError

if TYPE_CHECKING:
    from watchbill._client import Client

log = logging.getLogger("watchbill")

_MISUSE = 2
# With -m, a user's secrets.py in the current folder would replace the standard module.
_COMMAND = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "from watchbill.cli import main; main(prog_name='watchbill')"
)


def start(
    config: str | os.PathLike[str] | None = None,
    *,
    scheduler: str | None = None,
    idle_timeout: float | str | timedelta | None = None,
    listen: str | None = None,
    advertise: str | None = None,
) -> "Client":
    """Starts this account's service in the background unless it runs, and returns its client.

    The arguments are the flags of `watchbill start`. `scheduler` is "slurm", "gridengine", "pbs",
    "torque" or "local". With `idle_timeout`, a service that this call starts ends after that long
    with no live node, member or open call. Closing the client leaves the service running.
    """
    flags = {
        "config": config and os.fspath(config),
        "scheduler": scheduler,
        "idle-timeout": (
            idle_timeout.total_seconds() if isinstance(idle_timeout, timedelta) else idle_timeout
        ),
        "listen": listen,
        "advertise": advertise,
    }
    given = [f"--{name}={value}" for name, value in flags.items() if value is not None]
    with subprocess.Popen(
        [sys.executable, "-c", _COMMAND, "start", *given],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as command:
        try:
            # Imported while the service starts.
            from watchbill._client import Client
            from watchbill._transport.settings import saved_service

            report, remarks = command.communicate()
        except BaseException:
            command.terminate()
            raise
    if command.returncode:
        message = remarks.split("Error: ", 1)[-1].strip() or "`watchbill start` was interrupted"
        if command.returncode == _MISUSE:
            raise InvalidArgumentError(message)
        raise ConfigurationError(message, reason="START_FAILED")
    log.info("%s", report.strip())
    for line in remarks.splitlines():
        log.warning("%s", line)
    return Client(**saved_service(os.environ))
