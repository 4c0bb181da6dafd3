"""Turns a Ray node type into a request for nodes. No I/O happens here."""

import hashlib
import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from watchbill._convert import arguments
from watchbill._convert.arguments import checked, optional
from watchbill._convert.template_fields import NodeOptions, node_fields
from watchbill._shared.values import parse_memory, suggest

HEAD_ID = "head"

_OWN_KEYS = {"memory", "python", "ray_args"}
_SET_HERE = {"command", "memory_bytes", "preferred_cwd", "ready"}
_KEYS = (NodeOptions.__optional_keys__ - _SET_HERE) | _OWN_KEYS
_STORE_SHARE = 0.3
"""Ray's own default, which it would take of the whole host's memory."""


@dataclass(frozen=True)
class Worker:
    options: Mapping[str, Any]
    resources: Mapping[str, int]
    """What Ray may schedule on it."""
    python: str
    ray_args: list[str]

    def request(self, head_address: str, temp_dir: str, env: Mapping[str, str]) -> dict[str, Any]:
        command = [
            *("env", "RAY_CLOUD_INSTANCE_ID={node_id}"),
            *(self.python, "-m", "ray.scripts.scripts", "start", "--block"),
            f"--address={head_address}",
            *("--node-ip-address={host}", "--node-manager-port={port}"),
            # Workers that share a host would race for Ray's default sockets and ports.
            f"--temp-dir={temp_dir}/ray-{{node_id}}",
            *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
            *self.ray_args,
        ]
        env = {
            **self.options.get("env", {}),
            **env,
            "RAY_OVERRIDE_RESOURCES": json.dumps(self.resources),
        }
        return {**self.options, "command": command, "env": env, "ready": "tcp"}


def describe_worker(node_config: Mapping[str, Any], resources: Mapping[str, int]) -> Worker:
    """Sizes a worker from the job's or Ray's resources, whichever is given. Raises ValueError."""
    for key in node_config.keys() - _KEYS:
        raise ValueError(f"unknown key {key!r}; {suggest(str(key), _KEYS)}")
    options = {k: v for k, v in node_config.items() if k not in _OWN_KEYS and v is not None}
    if "env" in options:
        options["env"] = checked("env", arguments.scalar_map, options["env"])
    fields = node_fields(options)
    options["cpu"] = fields.get("cpu") or resources.get("CPU") or 1
    options["gpus"] = fields.get("gpus", resources.get("GPU", 0))
    sizes = {"CPU": max(1, int(options["cpu"])), "GPU": options["gpus"]}
    memory = optional("memory", parse_memory, node_config.get("memory"))
    if memory or resources.get("memory"):
        whole = memory or int(resources["memory"] / (1 - _STORE_SHARE))
        store = resources.get("object_store_memory", int(whole * _STORE_SHARE))
        options["memory_bytes"] = total = memory or resources["memory"] + store
        if store >= total:
            raise ValueError("memory: it must hold the object store too; give more")
        sizes |= {"memory": total - store, "object_store_memory": store}
    python = optional("python", arguments.path, node_config.get("python"))
    return Worker(
        options,
        {**sizes, **resources},
        python or ("python" if options.get("image") else sys.executable),
        optional("ray_args", _flags, node_config.get("ray_args")) or [],
    )


def owner_of(head_address: str) -> str:
    """Returns the owner of a head's nodes, which stays the same when the autoscaler restarts."""
    return f"ray-{hashlib.sha256(head_address.encode()).hexdigest()[:16]}"


def _flags(value: object) -> list[str]:
    if not isinstance(value, list):
        raise ValueError("give a list of flags for `ray start`, such as [--min-worker-port=30000]")
    return arguments.command(value) if value else []
