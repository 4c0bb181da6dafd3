"""Reads Ray's cluster config, and adds what Ray demands but gives no choice about."""

from pathlib import Path
from typing import Any

import yaml

from watchbill._convert.arguments import checked, name, scalar_map
from watchbill.integrations._ray.workers import describe_worker

_PROVIDER = {
    "type": "external",
    "module": "watchbill.integrations.ray.WatchbillNodeProvider",
    "disable_node_updaters": True,
    "disable_launch_config_check": True,
}
# Ray carries these out over SSH, which it never uses here.
_INSTEAD = {
    "auth": "remove it",
    "cluster_synced_files": "use a shared file system, an image or a runtime_env",
    "docker": "set node_config.image",
    "file_mounts": "use a shared file system, an image or a runtime_env",
    "head_setup_commands": "run them before starting the head",
    "head_start_ray_commands": "put the flags after the config's name",
    "initialization_commands": "move them to node_config.init",
    "provider": "remove it",
    "setup_commands": "move them to node_config.setup",
    "worker_setup_commands": "move them to node_config.setup",
    "worker_start_ray_commands": "put the flags in node_config.ray_args",
}
_REQUIRED_LISTS = (
    "cluster_synced_files",
    "head_setup_commands",
    "setup_commands",
    "worker_setup_commands",
)


class _Loader(yaml.SafeLoader):
    """Leaves as text what YAML would misread: 10:30 is not 630, nor is 3.10 the same as 3.1."""

    def number(self, node: yaml.ScalarNode) -> object:
        is_int = node.tag.endswith("int")
        number = self.construct_yaml_int(node) if is_int else self.construct_yaml_float(node)
        return number if str(number) == node.value.replace("_", "") else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.number)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.number)


def read_config(path: Path, head_address: str) -> dict[str, Any]:
    """Returns the config with watchbill's provider and defaults added. Raises ValueError."""
    try:
        with path.open("rb") as file:
            config = checked("the file", _table, yaml.load(file, _Loader))
    except yaml.YAMLError as error:
        raise ValueError(f"this is not YAML: {error}") from None
    _refuse_unused(config)
    if "cluster_name" not in config:
        raise ValueError("cluster_name is missing; give the name of the app")
    head = config.setdefault("head_node_type", "head")
    given = checked("available_node_types", _table, config.get("available_node_types"))
    if not given.keys() - {head}:
        raise ValueError("available_node_types has no worker; add a type with max_workers")
    types = {
        checked("available_node_types", name, key): checked(
            f"available_node_types.{key}", _head_type if key == head else _worker_type, value
        )
        for key, value in {head: {}, **given}.items()
    }
    if "max_workers" not in config:
        config["max_workers"] = sum(_most(key, types[key]) for key in types if key != head)
    return {
        "idle_timeout_minutes": 5,
        # Ray's default is one more node of a type every five seconds.
        "upscaling_speed": 1000,
        **{key: [] for key in _REQUIRED_LISTS},
        **config,
        "cluster_name": checked("cluster_name", name, str(config["cluster_name"])),
        "available_node_types": types,
        "provider": {**_PROVIDER, "head_address": head_address, "head_node_type": head},
    }


def _head_type(value: object) -> dict[str, Any]:
    node_type = _table(value)
    if node_type.get("node_config"):
        raise ValueError("node_config has no effect on the head, which runs here; remove it")
    return {"resources": {}, **node_type, "node_config": {}}


def _worker_type(value: object) -> dict[str, Any]:
    node_type = _table(value)
    _refuse_unused(node_type)
    node_config = checked("node_config", _table, node_type.get("node_config"))
    resources = checked("resources", _table, node_type.get("resources"))
    for key, amount in resources.items():
        if type(amount) is not int:
            hint = "set node_config.memory" if key == "memory" else "give a whole number"
            raise ValueError(f"resources.{key}: {amount!r} will not do; {hint}")
    worker = checked("node_config", lambda table: describe_worker(table, resources), node_config)
    labels = checked("labels", scalar_map, node_type.get("labels") or {})
    return node_type | {"node_config": node_config, "resources": worker.resources, "labels": labels}


def _most(key: str, node_type: dict[str, Any]) -> int:
    if not isinstance(most := node_type.get("max_workers"), int):
        raise ValueError(f"available_node_types.{key}: give max_workers, as a whole number")
    return most


def _refuse_unused(table: dict[str, Any]) -> None:
    for key, hint in _INSTEAD.items():
        if table.pop(key, None):
            raise ValueError(f"{key} has no effect with watchbill; {hint}")


def _table(value: object) -> dict[str, Any]:
    if not isinstance(value, dict | None):
        raise ValueError(f"got {type(value).__name__}; write lines of the form key: value")
    return dict(value or {})
