"""Turns WatchbillCluster's arguments into a node's options. Nothing here does I/O."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from distributed import Security
from distributed.deploy.utils import nprocesses_nthreads

from watchbill._convert import arguments
from watchbill._convert.arguments import PathText, Seconds, checked, optional
from watchbill._convert.template_fields import NodeOptions, node_fields
from watchbill._errors import InvalidArgumentError
from watchbill._shared.values import parse_memory
from watchbill.integrations._dask import shell

_HINTS = {
    "job_extra_directives": "give qos, gpus or resources, or else directives",
    "job_directives_skip": "give skip_directives",
    "job_cpu": "give cpu",
    "job_mem": "give memory_bytes",
    "job_name": "give app, under which `watchbill ls` lists the nodes",
    "project": "give account",
    "shared_temp_directory": "leave it out, since keys reach the workers without a file",
    "shebang": "leave it out",
    "config_name": "give the settings as arguments",
    "host": "give it in scheduler_options",
    "dashboard_address": "give it in scheduler_options",
    "command": "give python and worker_extra_args",
    "ready": "leave it out, and use wait_for_workers()",
}
# The columns are the address's 32 digits, two others, its scope (20 is link-local), flags and name.
_FIND_IPV6_HOST = '$6 == name && $4 != 20 { gsub(/..../, "&:", $1); print substr($1, 1, 39); exit }'


@dataclass(frozen=True)
class WorkerCommand:
    """What one node runs: `processes` Dask workers, which share `cores` and `memory`."""

    cores: int
    processes: int
    memory: int | None
    node_options: Callable[[str, str], NodeOptions]
    """Takes the address of Dask's scheduler, and the job's name."""

    def worker_names(self, job: str) -> list[str]:
        return [job + suffix for suffix in self.suffixes]

    @property
    def suffixes(self) -> list[str]:
        return [f"-{n}" for n in range(self.processes)] if self.processes > 1 else [""]

    def job_of(self, worker: object) -> str:
        return str(worker).rpartition("-")[0] if self.processes > 1 else str(worker)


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
    log_directory: PathText | None,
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
        "protocol": protocol,
        "death-timeout": optional("death_timeout", arguments.seconds, death_timeout),
    }
    program = optional("python", arguments.path, python) or sys.executable
    own_args = [
        *(f"--{flag}={value}" for flag, value in flags.items() if value),
        "--nanny" if nanny else "--no-nanny",
    ]
    extra_args = optional("worker_extra_args", shell.split_arguments, worker_extra_args) or []
    setup = [
        *given.get("setup", ()),
        *(optional("job_script_prologue", arguments.shell_lines, job_script_prologue) or ()),
    ]
    if setup and (names := shell.variables_in(extra_args)):
        setup.append(f"export {' '.join(names)}")
    if folder := optional("local_directory", arguments.path, local_directory):
        setup.append(f"export DASK_TEMPORARY_DIRECTORY={shell.expanded_path(folder)}")
    fixed = options | {
        "cpu": given.get("cpu", cores),
        "memory_bytes": given.get("memory_bytes", size),
        "env": tls_variables(security) | given.get("env", {}),
        "ready": "started",
    }
    if folder := optional("log_directory", arguments.path, log_directory):
        fixed.setdefault("log", os.path.join(folder, "{wb:app}-{wb:node_id}.log"))

    def node_options(scheduler: str, job: str) -> NodeOptions:
        lines, where = listening(scheduler, interface)
        ours = ["-m", "distributed.cli.dask_worker", scheduler, f"--name={job}", *own_args]
        command = shell.command(program, [*map(shell.literal, ours), *where, *extra_args])
        return cast(NodeOptions, fixed | {"command": command, "setup": [*setup, *lines] or None})

    return WorkerCommand(cores, processes, size, node_options)


def listening(scheduler: str, interface: str | None) -> tuple[list[str], list[str]]:
    """Returns the setup lines and the flags that give a worker its address."""
    # Dask's dashboard is on every address of the host by default, and it takes no IPv6 one.
    if "[" not in scheduler:
        host = f"--interface={interface}" if interface else "--host={host}"
        return [], [host, "--dashboard-address={host}:0"]
    dashboard = "--dashboard-address=localhost:0"
    if not interface:
        return [], ["--host=[{host}]", dashboard]
    # Dask finds only an interface's IPv4 address, and watchbill may not be installed there.
    missing = shlex.quote(f"this host has no network interface {interface} with an IPv6 address")
    line = (
        f"export WORKER_IPV6=$(awk -v name={shlex.quote(interface)} '{_FIND_IPV6_HOST}' "
        f'/proc/net/if_inet6); [ "$WORKER_IPV6" ] || {{ echo {missing} >&2; exit 1; }}'
    )
    return [line], ["--host=[$WORKER_IPV6]", dashboard]


def tls_variables(security: Security | None) -> dict[str, str]:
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
