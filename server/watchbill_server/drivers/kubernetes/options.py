"""The settings of a Kubernetes cluster and its queues."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from watchbill._shared.toml import Name, Seconds, Table
from watchbill_server.drivers.common import RunnerOptions, Text, relative_to_config
from watchbill_server.drivers.kubernetes.templates import checked_template, read_yaml

DNS_NAME = re.compile(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\.[a-z0-9]([a-z0-9-]*[a-z0-9])?)*")


def _object_name(name: str) -> str:
    if name.strip() and not DNS_NAME.fullmatch(name.strip()):
        raise ValueError(
            f"{name[:100]!r} is not a Kubernetes name; write lower-case letters, digits and hyphens"
        )
    return name.strip()


def _template(value: Any, info: ValidationInfo) -> dict[str, Any]:
    if isinstance(value, str):
        value = read_yaml(relative_to_config(Path(value.strip()), info))
    return checked_template(value)


_ObjectName = Annotated[str, AfterValidator(_object_name)]


class Options(Table):
    kubeconfig: Annotated[Path, AfterValidator(relative_to_config)] | None = None
    context: Text = ""
    gather_timeout: Seconds = 120
    start_timeout: Seconds = 900
    settle_time: Seconds = 30


class QueueOptions(RunnerOptions):
    namespace: _ObjectName = ""
    image: Text = ""
    pod_template: Annotated[dict[str, Any], BeforeValidator(_template)] = Field(
        default_factory=dict, repr=False
    )
    python: Text = "python3"
    gpu_resource: Text = "nvidia.com/gpu"
    gpu_type_label: Text = "nvidia.com/gpu.product"
    resources: dict[Name, Text] = Field(default_factory=dict)
    """The node label that each stands for."""
    kueue_queue: _ObjectName = ""
    autoscaled: bool = False
    wait_for_quota: bool = False

    def watchbill(self) -> list[str]:
        return super().watchbill() if self.runner_command else [self.python, "-m", "watchbill"]
