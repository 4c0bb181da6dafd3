"""Setting types and pieces of a job that several drivers share. Nothing here does I/O."""

import re
import shlex
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from watchbill._shared.toml import Table
from watchbill._shared.values import suggest
from watchbill.runner.environment import SETUP_PREFIX
from watchbill_server.drivers import Job, RefusedError

PLAIN_VALUE = re.compile(r"\w[\w.:+@/-]*", re.ASCII)
"""Text that is safe unquoted, in a shell and in a scheduler's directives."""

# These decide which code a Python loads.
_LOADER_VARIABLES = (
    *("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYTHONPLATLIBDIR"),
    *("LD_LIBRARY_PATH", "LD_PRELOAD", "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"),
)
# Bash also runs the trap for each command of a sourced file, where a failure is no line's own.
_BEFORE_SETUP = """\
wb_names=({names})
wb_values=({values})
wb_path=$PATH
mapfile -t wb_script <"${{BASH_SOURCE[0]:-/dev/null}}"
wb_failed() {{
  [ -z "$3" ] || return 0
  echo "watchbill: the setup of this queue failed with status $1 at line $(($2 - wb_top)):" \\
    "${{wb_script[$2 - 1]:0:200}}" >&2
  exit 1
}}
wb_top=$LINENO; trap 'wb_failed $? $LINENO "${{BASH_SOURCE[1]-}}"' ERR"""
# The runner gets the earlier values, and hands the setup's to the command. One that cannot start
# with those needs the setup's itself. PATH keeps its earlier folders last, for srun and the like.
_AFTER_SETUP = """\
trap - ERR; set +eu
wb_restore() {{
  local i name status=1
  for i in "${{!wb_names[@]}}"; do
    name=${{wb_names[i]}}
    [ "${{!name}}" != "${{wb_values[i]}}" ] || continue
    export "{prefix}$name=${{!name}}" "$name=${{wb_values[i]}}"
    status=0
  done
  return $status
}}
[[ :$PATH: == *:"$wb_path":* ]] || export {prefix}PATH="$PATH" PATH="$PATH:$wb_path"
if (wb_restore && {runner} --check) </dev/null &>/dev/null; then wb_restore; fi"""


def if_str(convert: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


def relative_to_config(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


OneOrList = if_str(lambda text: [text])
Argv = Annotated[list[str], if_str(shlex.split)]
Text = Annotated[str, AfterValidator(str.strip)]


class RunnerOptions(Table):
    setup: Annotated[list[str], OneOrList] = Field(default_factory=list, repr=False)
    """Shell lines that run in each job before the runner, such as `module load python`. What
    they export reaches the command. If a line fails, so does the job, and its output names the
    line; a failure inside a sourced file counts only as that file's status. If they change
    `PYTHONPATH`, `LD_PRELOAD` or the like, only the command gets the new values, unless the
    runner cannot start without them. Bash runs them, or on Kubernetes the image's `sh`. Users
    see them only in a dry run."""
    runner_command: Argv = Field(default_factory=list, repr=False)
    """The command that starts the runner in a job, such as `python -m watchbill.runner`. If
    unset, a job runs the service's own Python by the same path, and a pod gets a copy of the
    runner. Users see it only in a dry run."""

    def runner(self) -> list[str]:
        return self.runner_command or [sys.executable, "-m", "watchbill.runner"]

    def watchbill(self) -> list[str]:
        """Returns how a job runs the command line: with its runner's Python, if that is known."""
        *python, module = self.runner()
        return [*python, "watchbill"] if module == "watchbill.runner" else ["watchbill"]


def setup_lines(queue: RunnerOptions) -> list[str]:
    """Wraps a queue's `setup`, so that a failed line is named and the runner is not disturbed."""
    if not queue.setup:
        return []
    before = _BEFORE_SETUP.format(
        names=" ".join(_LOADER_VARIABLES),
        values=" ".join(f'"${{{name}-}}"' for name in _LOADER_VARIABLES),
    )
    after = _AFTER_SETUP.format(prefix=SETUP_PREFIX, runner=shlex.join(queue.runner()))
    return [before, *queue.setup, after]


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
