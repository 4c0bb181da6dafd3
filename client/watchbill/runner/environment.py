"""Builds a command's environment variables."""

from collections.abc import Mapping, Sequence

from watchbill._shared.placeholders import BARE, PLACEHOLDERS

_NOT_INHERITED = frozenset(
    f"WATCHBILL_{name.upper()}"
    for name in ("token", "token_file", "server", "ca", "insecure", "deadline", *PLACEHOLDERS)
)
_GPU_LISTS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
SETUP_PREFIX = "WATCHBILL_SETUP_"
"""Starts a variable that holds what a queue's setup gave another, for the command alone."""


def inheritable(env: Mapping[str, str]) -> dict[str, str]:
    """Returns `env` without credentials, or variables that describe another service or node."""
    return {name: value for name, value in env.items() if name not in _NOT_INHERITED}


def as_set_up(env: Mapping[str, str]) -> dict[str, str]:
    """Returns the runner's `env` as the queue's setup left it. An empty value was unset."""
    moved = {n.removeprefix(SETUP_PREFIX): v for n, v in env.items() if n.startswith(SETUP_PREFIX)}
    kept = {n: v for n, v in env.items() if n not in moved and not n.startswith(SETUP_PREFIX)}
    return kept | {name: value for name, value in moved.items() if value}


def gpu_variable(env: Mapping[str, str]) -> str:
    """Returns the variable that lists the GPUs, and by which a node is given its own."""
    return next(filter(env.get, _GPU_LISTS), _GPU_LISTS[0])


def own_gpus(job_env: Mapping[str, str], placeholders: Mapping[str, str]) -> dict[str, str]:
    """Returns the variable that lists this rank's GPUs, if the job's lists those of its host."""
    gpus, rank, ranks = (int(placeholders.get(n, 0)) for n in ("gpus", "local_rank", "local_size"))
    # Only one is narrowed: with AMD's runtime the first counts within the second.
    name = gpu_variable(job_env)
    devices = job_env.get(name, "").split(",")
    if not gpus or ranks < 2 or len(devices) < gpus * ranks:
        return {}
    return {name: ",".join(devices[rank * gpus : (rank + 1) * gpus])}


def command_environment(
    job_env: Mapping[str, str],
    assigned: Mapping[str, str],
    placeholders: Mapping[str, str],
    *,
    servers: Sequence[str],
    ca_file: str,
    insecure: bool,
) -> dict[str, str]:
    inherited = inheritable(job_env) | own_gpus(job_env, placeholders)
    env = {"PYTHONUNBUFFERED": "1", **inherited, **assigned}
    for name, value in placeholders.items():
        # A program that is older than a placeholder may set its variable, for its own ends.
        if (variable := f"WATCHBILL_{name.upper()}") not in assigned or name in BARE:
            env[variable] = value
    env["WATCHBILL_SERVER"] = ",".join(servers)
    if insecure:
        env["WATCHBILL_INSECURE"] = "1"
    elif ca_file:
        env["WATCHBILL_CA"] = ca_file
    return env
