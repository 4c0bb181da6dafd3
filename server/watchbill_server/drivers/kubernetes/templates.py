"""Reads a queue's `pod_template`, and refuses unknown fields and those that watchbill sets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import yaml
from lightkube.models.core_v1 import PodTemplateSpec

from watchbill._shared.values import suggest

_OURS = {
    "metadata.namespace": "set the queue's namespace",
    "spec.activeDeadlineSeconds": "set the queue's max_walltime",
    "spec.nodeName": "use spec.nodeSelector",
    "spec.containers.0.command": "a request gives the command",
    "spec.containers.0.args": "a request gives the command",
}


def read_yaml(path: Path) -> Any:
    """Reads a YAML file. Errors quote none of it, since it may hold a secret."""
    try:
        return yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}; check the path") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise ValueError(f"{path} is not one valid YAML document{where}; correct it") from None


def checked_template(written: Any) -> dict[str, Any]:
    """Validates a Pod, or just its metadata and spec. The result has a first container."""
    if not isinstance(written, dict) or written.get("kind", "Pod") != "Pod":
        raise ValueError("give a Pod's metadata and spec, as a table or as the path of a YAML file")
    try:
        template = msgspec.json.decode(msgspec.json.encode(written, enc_hook=float))
        template = {
            key: template[key] for key in template.keys() - {"apiVersion", "kind", "status"}
        }
        spec = template.setdefault("spec", {})
        spec["containers"] = spec.get("containers") or [{}]
        spec["containers"][0].setdefault("name", "worker")
        model = msgspec.convert(template, PodTemplateSpec)
    except (AttributeError, LookupError, TypeError):
        raise ValueError("spec must be a table, and spec.containers a list of tables") from None
    except msgspec.ValidationError as error:
        raise ValueError(f"{error}; correct that field") from None
    for path in _paths(template, model):
        if path in _OURS:
            raise ValueError(f"{path} cannot be set; remove it ({_OURS[path]})")
    return dict(model.to_dict())


def _paths(written: Any, model: Any, above: str = "") -> Iterator[str]:
    """Yields the path of each written field. Raises for one that the model would drop."""
    if isinstance(model, list):
        for number, pair in enumerate(zip(written, model, strict=True)):
            yield from _paths(*pair, f"{above}{number}.")
    elif isinstance(model, msgspec.Struct):
        fields = dict(zip(model.__struct_encode_fields__, model.__struct_fields__, strict=True))
        for key, value in written.items():
            if key not in fields:
                raise ValueError(f"unknown field {above}{key}; {suggest(key, fields)}")
            yield f"{above}{key}"
            yield from _paths(value, getattr(model, fields[key]), f"{above}{key}.")
