"""Completes dask-jobqueue's arguments from its section of Dask's config, as in jobqueue.yaml."""

import warnings
from collections.abc import Mapping
from typing import Any

import dask.config

from watchbill._errors import InvalidArgumentError
from watchbill._shared.values import suggest

_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("cores", "memory", "processes", "python", "interface", "local_directory")),
    **dict.fromkeys(("worker_extra_args", "job_script_prologue", "job_script_epilogue")),
    **dict.fromkeys(("queue", "job_extra_directives", "job_directives_skip", "log_directory")),
    **dict.fromkeys(("scheduler_options", "shared_temp_directory")),
    "death_timeout": 60,
    "job_name": "dask-worker",
    "shebang": "#!/usr/bin/env bash",
    "walltime": "00:30:00",
    "worker_command": "distributed.cli.dask_worker",
}
_ONLY_IN = {
    "slurm": ("account", "job_cpu", "job_mem"),
    "sge": ("project", "resource_spec"),
    "pbs": ("account", "resource_spec"),
}
_OLD_NAMES = {
    "worker_extra_args": "extra",
    "job_extra_directives": "job_extra",
    "job_script_prologue": "env_extra",
    "job_directives_skip": "header_skip",
    "account": "project",
}
_REFUSED = {
    "job_cls": "leave it out, since the service submits the jobs",
    "host": "give it in scheduler_options",
    "dashboard_address": "give it in scheduler_options",
}


def read_settings(
    section: str, config_name: str | None, given: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns every setting of a cluster whose usual section is `section`, by its argument."""
    defaults = _DEFAULTS | dict.fromkeys(_ONLY_IN[section])
    old_names = {new: old for new, old in _OLD_NAMES.items() if new in defaults}
    known = [*defaults, *old_names.values()]
    for name in sorted(name for name in given.keys() - known if given[name] is not None):
        hint = _REFUSED.get(name) or suggest(name, known)
        raise InvalidArgumentError(f"{name}: this argument is not taken; {hint}")
    prefix = f"jobqueue.{config_name or section}"
    if config_name not in (None, section) and dask.config.get(prefix, None) is None:
        raise InvalidArgumentError(f"config_name: Dask's config has no {prefix}; add it")

    def value_of(name: str) -> Any:
        if given.get(name) is not None:
            return given[name]
        key = "name" if name == "job_name" else name.replace("_", "-")
        return dask.config.get(f"{prefix}.{key}", defaults.get(name))

    settings = {name: value_of(name) for name in defaults}
    for new, old in old_names.items():
        if (value := value_of(old)) is not None:
            fate = f"is ignored, since {new} is set" if settings[new] else f"is now called {new}"
            warnings.warn(f"{old} {fate}", FutureWarning, stacklevel=4)
            settings[new] = settings[new] or value
    for name, example in (("cores", 8), ("memory", "24GB")):
        if settings[name] is None:
            raise InvalidArgumentError(
                f"{name}: give each job's cores and memory, such as {name}={example!r}, "
                f"or set {prefix}.{name} in jobqueue.yaml"
            )
    return settings
