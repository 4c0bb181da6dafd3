"""Builds a node's command as dask-jobqueue's job would run it: as a script for a shell."""

import re
import shlex
import sys
from collections.abc import Iterable, Mapping
from typing import Any, cast

from dask.utils import parse_bytes
from distributed import Security
from distributed.deploy.utils import nprocesses_nthreads

from watchbill._convert import arguments
from watchbill._convert.arguments import checked, optional
from watchbill._convert.template_fields import NodeOptions
from watchbill._errors import InvalidArgumentError
from watchbill._shared.placeholders import BARE
from watchbill.integrations._dask import shell
from watchbill.integrations._dask.command import WorkerCommand, listening, tls_variables

_DASK_WORKER = "distributed.cli.dask_worker"
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{(?:{'|'.join(BARE)})\}}")


def size_in_bytes(value: Any) -> int:
    """Parses a size as Dask does, for which 8G is decimal."""
    try:
        return int(parse_bytes(value))
    except (AttributeError, TypeError, ValueError):
        raise ValueError(f"{value!r} is not a size; write one such as 24GB") from None


def texts(settings: Mapping[str, Any], name: str) -> list[str]:
    """Returns a list setting's items as text. YAML may have made numbers of them, or a map."""
    value = settings[name] or ()
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [checked(name, arguments.text, str(item)) for item in items if item not in (None, "")]


def script_command(
    settings: Mapping[str, Any],
    options: Mapping[str, Any],
    *,
    nanny: bool,
    protocol: str | None,
    security: Security | None,
) -> WorkerCommand:
    """Returns the command. `options` are the request's others, and are read for each job."""
    cores = checked("cores", arguments.whole_number(1), settings["cores"])
    memory = checked("memory", size_in_bytes, settings["memory"])
    processes = optional("processes", arguments.whole_number(1, cores), settings["processes"]) or (
        nprocesses_nthreads(cores)[0] if nanny else 1
    )
    module = " ".join(texts(settings, "worker_command")) or _DASK_WORKER
    flags = [f"--nthreads {cores // processes}", f"--memory-limit {memory // processes}"]
    if module == _DASK_WORKER:
        if processes > 1 and not nanny:
            raise InvalidArgumentError("nanny: several processes need one; give processes=1")
        flags += [f"--nworkers {processes}"] if processes > 1 else []
        flags.append("--nanny" if nanny else "--no-nanny")
    for name in ("death_timeout", "local_directory"):
        flags += [f"--{name.replace('_', '-')} {one}" for one in texts(settings, name)]
    flags += [f"--protocol {protocol}"] if protocol else []
    python = " ".join(texts(settings, "python")) or shlex.quote(sys.executable)
    interpreter = checked("shebang", _interpreter, settings["shebang"] or "#!/bin/sh")
    prologue, extra_args, epilogue = (
        [_PLACEHOLDER.sub(r"{\g<0>}", line) for line in texts(settings, name)]
        for name in ("job_script_prologue", "worker_extra_args", "job_script_epilogue")
    )
    interface = settings["interface"]
    # Dask refuses some of these flags together with ours.
    has_own_address = re.search(r"--(host|interface|listen-address)\b", " ".join(extra_args))

    def node_options(scheduler: str, job: str) -> NodeOptions:
        setup, where = listening(scheduler, interface)
        if has_own_address and not interface:
            where = [flag for flag in where if not flag.startswith("--host=")]
        ours = [shlex.quote(scheduler), "--name", shlex.quote(job), *map(shell.quoted, where)]
        worker = " ".join([python, "-m", module, *ours, *flags, *extra_args])
        own = {
            "command": [*interpreter, "-c", "\n".join([*prologue, worker, *epilogue])],
            "env": tls_variables(security) | options.get("env", {}),
            "setup": [*options.get("setup", ()), *setup] or None,
            "ready": "started",
        }
        return cast(NodeOptions, {**options, **own})

    return WorkerCommand(cores, processes, memory, node_options)


def _interpreter(shebang: object) -> list[str]:
    first, _, rest = arguments.trimmed(shebang).partition("\n")
    if rest or not re.match(r"#!\s*\S", first):
        raise ValueError(f"{shebang!r} names no shell; write one line, such as #!/bin/bash -l")
    return first[2:].split()
