"""Turns dask-jobqueue's arguments into a node's options. Nothing here does I/O."""

import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from distributed import Security
from distributed.deploy.utils import nprocesses_nthreads

from watchbill._convert import arguments
from watchbill._convert.arguments import PathText, Seconds, checked, optional
from watchbill._convert.template_fields import NodeOptions, node_fields
from watchbill._errors import InvalidArgumentError
from watchbill._shared.values import parse_memory

_HINTS = {
    "job_extra_directives": "give qos, gpus or resources, or set the queue's extra_directives",
    "job_directives_skip": "set the queue's directives in the service's config",
    "job_cpu": "give cpu",
    "job_mem": "give memory_bytes",
    "job_name": "give app, under which `watchbill ls` lists the nodes",
    "project": "give account",
    "log_directory": "read logs with get_logs() or `watchbill logs`",
    "shared_temp_directory": "leave it out, since keys reach the workers without a file",
    "shebang": "leave it out",
    "config_name": "give the settings as arguments",
    "host": "give it in scheduler_options",
    "dashboard_address": "give it in scheduler_options",
    "command": "give python and worker_extra_args",
    "ready": "leave it out, and use wait_for_workers()",
}
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")


@dataclass(frozen=True)
class WorkerCommand:
    """What one node runs: `processes` Dask workers, which share `cores` and `memory`."""

    cores: int
    processes: int
    memory: int | None
    _argv: Sequence[str]
    _options: NodeOptions

    def worker_names(self, job: str) -> list[str]:
        return [job + suffix for suffix in self.suffixes]

    @property
    def suffixes(self) -> list[str]:
        return [f"-{n}" for n in range(self.processes)] if self.processes > 1 else [""]

    def job_of(self, worker: object) -> str:
        return str(worker).rpartition("-")[0] if self.processes > 1 else str(worker)

    def node_options(self, scheduler: str, job: str) -> NodeOptions:
        python, *flags = self._argv
        program = [python, "-m", "distributed.cli.dask_worker", scheduler, f"--name={job}"]
        return {**self._options, "command": [*program, *flags], "ready": "started"}


def worker_command(
    *,
    cores: int,
    memory: int | str | None,
    processes: int | None,
    nanny: bool,
    python: PathText | None,
    interface: str | None,
    protocol: str | None,
    security: Security | None,
    death_timeout: Seconds | None,
    local_directory: PathText | None,
    worker_extra_args: Sequence[str] | None,
    job_script_prologue: Sequence[str] | None,
    options: dict[str, Any],
) -> WorkerCommand:
    for name in sorted(options.keys() & _HINTS.keys()):
        raise InvalidArgumentError(f"{name}: WatchbillCluster does not take it; {_HINTS[name]}")
    given = node_fields(options)
    cores = checked("cores", arguments.whole_number(1), cores)
    size = optional("memory", parse_memory, memory)
    processes = optional("processes", arguments.whole_number(1, cores), processes) or (
        nprocesses_nthreads(cores)[0] if nanny else 1
    )
    if processes > 1 and not nanny:
        raise InvalidArgumentError("nanny: several processes need one; give processes=1")
    flags = {
        "nworkers": processes,
        "nthreads": cores // processes,
        "memory-limit": size and size // processes,
        "interface": interface,
        "host": None if interface else "{host}",
        # Dask's default is every address of the host.
        "dashboard-address": "{host}:0",
        "protocol": protocol,
        "death-timeout": optional("death_timeout", arguments.seconds, death_timeout),
    }
    argv = [
        optional("python", arguments.path, python) or sys.executable,
        *(f"--{flag}={value}" for flag, value in flags.items() if value),
        "--nanny" if nanny else "--no-nanny",
        *(optional("worker_extra_args", _split, worker_extra_args) or ()),
    ]
    setup = [
        *given.get("setup", ()),
        *(optional("job_script_prologue", arguments.shell_lines, job_script_prologue) or ()),
    ]
    if folder := optional("local_directory", arguments.path, local_directory):
        setup.append(f"export DASK_TEMPORARY_DIRECTORY={_with_variables(folder)}")
    ours = {
        "cpu": given.get("cpu", cores),
        "memory_bytes": given.get("memory_bytes", size),
        "env": _tls_variables(security) | given.get("env", {}),
        "setup": setup or None,
    }
    return WorkerCommand(cores, processes, size, argv, cast(NodeOptions, options | ours))


def _split(words: object) -> list[str]:
    """Splits arguments as a shell would, since dask-jobqueue's users write "--resources GPU=1"."""
    return shlex.split(" ".join(arguments.shell_lines(words)))


def _with_variables(path: str) -> str:
    """Quotes a path for a shell, which expands only `~` and variables. An unset one fails."""
    path = re.sub(r"^~(?=/|$)", "${HOME}", path)
    texts = _VARIABLE.split(path)[::3]
    variables = [f'"${{{bare or braced}:?}}"' for bare, braced in _VARIABLE.findall(path)]
    pairs = zip(texts, [*variables, ""], strict=True)
    return "".join(shlex.quote(text) + variable for text, variable in pairs)


def _tls_variables(security: Security | None) -> dict[str, str]:
    """Returns Dask's TLS settings as variables, which unlike a command are not shown in `ps`."""
    if security is None:
        return {}
    tls = security.get_tls_config_for_role("worker")
    settings = {
        "REQUIRE_ENCRYPTION": security.require_encryption,
        "TLS__CA_FILE": tls["ca_file"],
        "TLS__CIPHERS": tls["ciphers"],
        "TLS__WORKER__CERT": tls["cert"],
        "TLS__WORKER__KEY": tls["key"],
    }
    return {f"DASK_DISTRIBUTED__COMM__{k}": str(v) for k, v in settings.items() if v}
