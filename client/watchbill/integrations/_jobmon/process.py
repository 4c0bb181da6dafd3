"""Sets up the distributor's process, which is a child of the workflow's program."""

import logging
import os
import shlex
import shutil
import signal
import sys
import sysconfig
from collections.abc import Callable

from jobmon.core.configuration import JobmonConfig
from jobmon.core.exceptions import ConfigError, DistributorInterruptedError

from watchbill import ConfigurationError

_PROGRAM = "worker_node_entry_point"
# Not all of Jobmon's, since those of its server hold secrets.
_WORKER_SETTINGS = tuple(
    f"JOBMON__{start}" for start in ("HTTP__", "HEARTBEAT__", "WORKER_NODE__", "OTLP__HTTP_ENABLED")
)


def worker_settings() -> dict[str, str]:
    settings = {name: os.environ[name] for name in os.environ if name.startswith(_WORKER_SETTINGS)}
    if path := os.environ.get("JOBMON__CONFIG_FILE"):
        settings["JOBMON__CONFIG_FILE"] = os.path.abspath(path)
    return settings


def worker_entry_point() -> str:
    """Returns the command of Jobmon's worker, as a shell line."""
    try:
        configured: str = JobmonConfig().get("distributor", _PROGRAM).strip()
    except ConfigError:
        configured = ""
    if configured:
        # Where Jobmon sets this itself, it puts the whole line in quotes.
        is_quoted = configured.count('"') == 2 and configured[0] == configured[-1] == '"'
        return configured[1:-1] if is_quoted else configured
    if path := shutil.which(_PROGRAM, path=sysconfig.get_path("scripts")) or shutil.which(_PROGRAM):
        return shlex.quote(path)
    raise ConfigurationError(
        f"Jobmon's {_PROGRAM} was not found; put it on PATH, or set "
        f"JOBMON__DISTRIBUTOR__{_PROGRAM.upper()}"
    )


def on_interruption(note: Callable[[], None]) -> None:
    """Calls `note` on TERM and HUP. Jobmon's handlers only raise, and its loop swallows that."""

    def interrupt(number: int, _: object) -> None:
        note()
        raise DistributorInterruptedError(f"Got signal {signal.Signals(number).name}.")

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)


def show_warnings() -> None:
    """Logs to stdout. Jobmon reads the stderr pipe only at the end, so it could fill up."""
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"watchbill: {record.getMessage()}"
