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
    """The kubeconfig file. If unset, the service uses `KUBECONFIG`, or its service account
    inside a pod, or else `~/.kube/config`. Several files are merged as kubectl does. They are
    read again when the API refuses the credential or cannot be reached. Of a cluster, it honours
    `server`, `tls-server-name`, `certificate-authority`, `insecure-skip-tls-verify` and
    `proxy-url` (else `HTTPS_PROXY` and `NO_PROXY`; SOCKS needs the package `socksio`). Of a
    user, it honours `token`, `tokenFile`, `client-certificate`, `client-key`, `username`,
    `password`, `exec`, `as`, `as-uid`, `as-groups` and `as-user-extra`. The `-data` forms work
    too. It refuses `auth-provider`, `interactiveMode: Always`, keys that contradict each other,
    and an unknown key that looks like one of identity or trust, such as `as-group`."""
    context: Text = ""
    """The kubeconfig's context. If unset, it is the current one. Set it if you ever switch
    contexts: a service that restarts on another cluster takes its pods for gone."""
    gather_timeout: Seconds = 120
    """How long a node set may hold hosts for only some of its ranks, before it gives them back
    and waits again."""
    start_timeout: Seconds = 900
    """How long a pod that has a host may take to start, pulling its image included."""
    settle_time: Seconds = 30
    """How long the service looks for a job whose submit had no clear answer, before it submits
    another."""


class QueueOptions(RunnerOptions):
    namespace: _ObjectName = ""
    """The namespace of the queue's pods. If unset, it is the context's."""
    image: Text = ""
    """The image for requests that name none. If unset, it is the one in `pod_template`."""
    pod_template: Annotated[dict[str, Any], BeforeValidator(_template)] = Field(
        default_factory=dict, repr=False
    )
    """A Pod's `metadata` and `spec`, as a table or as the path of a YAML file. Its first
    container runs the node, and any others end with it. An unknown field is an error. The
    service account's token is mounted only if the template says so. Users see it only in a dry
    run."""
    python: Text = "python3"
    """The image's Python, which must be 3.10 or newer."""
    gpu_resource: Text = "nvidia.com/gpu"
    """The Kubernetes resource that a request's `gpus` asks for."""
    gpu_type_label: Text = "nvidia.com/gpu.product"
    """The node label that must have a request's `gpu_type` as its value."""
    resources: dict[Name, Text] = Field(default_factory=dict)
    """The further resources that a request may name, each with the node label that must have its
    value."""
    kueue_queue: _ObjectName = ""
    """The LocalQueue, where the site runs Kueue. A set's pods are then a pod group, which Kueue
    admits whole."""
    autoscaled: bool = False
    """Whether the cluster adds hosts. If so, a request is not refused for being larger than the
    present ones."""
    wait_for_quota: bool = False
    """Whether a job that a ResourceQuota refuses waits for room, instead of failing. One that
    exceeds the quota by itself still fails."""

    def watchbill(self) -> list[str]:
        return super().watchbill() if self.runner_command else [self.python, "-m", "watchbill"]
