"""Setting types and pieces of a job that several drivers share. Nothing here does I/O."""

import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from watchbill._shared.toml import Table
from watchbill._shared.values import suggest
from watchbill_server.drivers import Job, RefusedError

PLAIN_VALUE = re.compile(r"\w[\w.:+@/-]*", re.ASCII)
"""Text that is safe unquoted, in a shell and in a scheduler's directives."""


def if_str(convert: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def relative_to_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


OneOrList = if_str(lambda text: [text])
Argv = Annotated[list[str], if_str(shlex.split)]
Text = Annotated[str, AfterValidator(str.strip)]


class RunnerOptions(Table):
    setup: Annotated[list[str], OneOrList] = Field(default_factory=list, repr=False)
    runner_command: Argv = Field(default_factory=list, repr=False)

    def runner(self) -> list[str]:
        return self.runner_command or [sys.executable, "-m", "watchbill.runner"]


def setup_lines(setup: Sequence[str]) -> list[str]:
    """Wraps a queue's `setup` in a bash trap that reports a failed line and exits."""
    on_error = 'echo "watchbill: the setup of this queue failed with status $?" >&2; exit 1'
    return [f"trap {shlex.quote(on_error)} ERR", *setup, "trap - ERR"] if setup else []


def preferred_hosts(job: Job) -> list[str]:
    return [host for host in dict.fromkeys(job.preferred_hosts) if PLAIN_VALUE.fullmatch(host)]


def allowed_resource(job: Job, name: str, allowed: Mapping[str, str]) -> str:
    """Looks up one of the job's `resources` in its queue's table, or raises RefusedError."""
    if name not in allowed:
        raise RefusedError(
            f"resources: the queue {job.queue} does not allow {name[:100]!r}; "
            + suggest(name, allowed)
        )
    return allowed[name]
