"""Builds the manifests of a job's pods and its Secret. Nothing here does I/O."""

import base64
import copy
import math
import re
from typing import Any

from watchbill_server.drivers import Job, RefusedError, Site
from watchbill_server.drivers.common import allowed_resource
from watchbill_server.drivers.kubernetes.options import DNS_NAME, QueueOptions

Manifest = dict[str, Any]

CLUSTER_LABEL, JOB_LABEL = "watchbill/cluster", "watchbill/job"
SIZE, CONTAINER = "watchbill/size", "watchbill/container"
GATE = "watchbill/turn"
"""The scheduling gate. It is removed once a job's pods and Secret exist, in the job's turn."""
GATHERED = "watchbill/gathered"
"""A set's runners wait for this annotation. Until then its pods can be deleted unused."""

_HOST_GROUP = "watchbill/host-group"
_KUEUE = "kueue.x-k8s.io"
_FOLDER = "/run/watchbill"
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII)
_STOP_MARGIN = 5
_MAX_PREFERRED_HOSTS = 100


def cluster_labels(site: Site) -> dict[str, str]:
    return {CLUSTER_LABEL: site.tag_prefix.rstrip("-")}


def pod_for(job: Job, rank: int, site: Site) -> Manifest:
    """Builds one rank's pod. Raises RefusedError, naming a field that a pod cannot honour."""
    job.refuse("account", "qos", "preemptible", driver="kubernetes")
    queue: QueueOptions = site.queues[job.queue]
    template = copy.deepcopy(queue.pod_template)
    spec = {
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        # Otherwise the runner is process 1, which ignores signals until it has handlers.
        "shareProcessNamespace": not template.get("spec", {}).get("hostPID"),
        "terminationGracePeriodSeconds": math.ceil(job.stop_grace or site.stop_grace)
        + _STOP_MARGIN,
        "containers": [{"name": "worker"}],
        **template.get("spec", {}),
        "restartPolicy": "Never",
    }
    _add(spec, "schedulingGates", {"name": GATE})
    if job.walltime:
        spec["activeDeadlineSeconds"] = math.ceil(job.walltime)
    container = spec["containers"][0]
    _fill_container(container, job, rank, queue)
    _mount_volumes(spec, container, job)
    _place(spec, job, rank, queue)
    metadata = _metadata(template.get("metadata", {}), job, rank, site)
    metadata["annotations"][CONTAINER] = container["name"]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def secret_for(job: Job, site: Site, archive: bytes, owner_uid: str) -> Manifest:
    """Builds a job's Secret. The first pod owns it, so Kubernetes garbage-collects it."""
    owner = {"apiVersion": "v1", "kind": "Pod", "name": _pod_name(job, 0), "uid": owner_uid}
    files = {"ticket": job.ticket.encode(), "runner.zip": archive}
    return {
        "metadata": {
            "name": job.tag,
            "labels": {**cluster_labels(site), JOB_LABEL: job.tag},
            "ownerReferences": [owner],
        },
        "immutable": True,
        "data": {name: base64.b64encode(data).decode() for name, data in files.items()},
    }


def _pod_name(job: Job, rank: int) -> str:
    return f"{job.tag}-{rank}" if job.size > 1 else job.tag


def _metadata(given: Manifest, job: Job, rank: int, site: Site) -> Manifest:
    queue: QueueOptions = site.queues[job.queue]
    labels = {
        **given.get("labels", {}),
        **cluster_labels(site),
        JOB_LABEL: job.tag,
        "watchbill/app": job.app.rstrip("._-"),
        "watchbill/rank": str(rank),
    }
    annotations = {**given.get("annotations", {}), SIZE: str(job.size)}
    if job.per_host:
        labels[_HOST_GROUP] = str(rank // job.per_host)
    if queue.kueue_queue:
        labels[f"{_KUEUE}/queue-name"] = queue.kueue_queue
    if f"{_KUEUE}/queue-name" in labels and job.size > 1:
        labels[f"{_KUEUE}/pod-group-name"] = job.tag
        annotations[f"{_KUEUE}/pod-group-total-count"] = str(job.size)
        # Or else Kueue keeps the set's quota, for pods that would replace those that ended.
        annotations[f"{_KUEUE}/retriable-in-group"] = "false"
    where = {"namespace": queue.namespace} if queue.namespace else {}
    return {"name": _pod_name(job, rank), **where, "labels": labels, "annotations": annotations}


def _fill_container(container: Manifest, job: Job, rank: int, queue: QueueOptions) -> None:
    container["image"] = job.image.strip() or queue.image or container.get("image")
    if not container["image"]:
        raise RefusedError(
            f"image: the queue {job.queue} has none. Give one, or set image in its settings."
        )
    amounts = {
        "cpu": f"{max(round(job.cpu * 1000), 1)}m",
        **({"memory": _quantity(job.memory_bytes)} if job.memory_bytes else {}),
        **({queue.gpu_resource: str(job.gpus)} if job.gpus else {}),
    }
    for kind in ("requests", "limits"):
        _table(container, "resources", kind).update(amounts)
    host = {"fieldRef": {"fieldPath": "spec.nodeName"}}
    _add(container, "env", {"name": "KUBERNETES_NODE_NAME", "valueFrom": host})
    # The end of the runner's own output then comes with the pod's status.
    container["terminationMessagePolicy"] = "FallbackToLogsOnError"
    runner = queue.runner_command or [queue.python, f"{_FOLDER}/job/runner.zip"]
    if queue.setup:
        runner = ["sh", "-ec", "\n".join([*queue.setup, 'exec "$@"']), "setup", *runner]
    # Kubernetes would read $(NAME) and $$ in them.
    container["command"] = [word.replace("$", "$$") for word in runner]
    container["args"] = [
        *(job.tag, "--job-id", job.tag, "--rank", str(rank), "--host", "$(KUBERNETES_NODE_NAME)"),
        *("--ticket-file", f"{_FOLDER}/job/ticket", "--scratch", f"{_FOLDER}/scratch"),
        *(("--wait-for", f"{_FOLDER}/set/gathered") if job.size > 1 else ()),
    ]


def _mount_volumes(spec: Manifest, container: Manifest, job: Job) -> None:
    volumes: dict[str, Manifest] = {
        f"{_FOLDER}/job": {"secret": {"secretName": job.tag}},
        f"{_FOLDER}/scratch": {"emptyDir": {}},
    }
    if job.size > 1:
        annotation = {"fieldPath": f"metadata.annotations['{GATHERED}']"}
        files = [{"path": "gathered", "fieldRef": annotation}]
        volumes[f"{_FOLDER}/set"] = {"downwardAPI": {"items": files}}
    if all(mount["mountPath"] != "/dev/shm" for mount in container.get("volumeMounts", ())):
        # A container's own has 64 MB, which no object store fits in.
        size = {"sizeLimit": _quantity(job.memory_bytes)} if job.memory_bytes else {}
        volumes["/dev/shm"] = {"emptyDir": {"medium": "Memory", **size}}
    for path, source in volumes.items():
        name = f"watchbill-{path.rpartition('/')[2]}"
        _add(spec, "volumes", {"name": name, **source})
        _add(container, "volumeMounts", {"name": name, "mountPath": path})


def _place(spec: Manifest, job: Job, rank: int, queue: QueueOptions) -> None:
    selectors = [
        (f"resources.{name}", allowed_resource(job, name, queue.resources), value)
        for name, value in sorted(job.resources.items())
    ]
    if job.gpu_type:
        selectors.append(("gpu_type", queue.gpu_type_label, job.gpu_type))
    for field, label, value in selectors:
        if not _LABEL_VALUE.fullmatch(value):
            raise RefusedError(
                f"{field}: {value[:100]!r} cannot be a node label's value. "
                "Write at most 63 letters, digits and ._-"
            )
        _table(spec, "nodeSelector")[label] = value
    hosts = [host for host in job.preferred_hosts if len(host) < 254 and DNS_NAME.fullmatch(host)]
    for host in hosts[:_MAX_PREFERRED_HOSTS]:
        named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [host]}]}
        _add(
            _table(spec, "affinity", "nodeAffinity"),
            "preferredDuringSchedulingIgnoredDuringExecution",
            {"weight": 100, "preference": named},
        )
    if job.per_host and job.size > 1:
        for kind, operator in (("podAffinity", "In"), ("podAntiAffinity", "NotIn")):
            group = {
                "key": _HOST_GROUP,
                "operator": operator,
                "values": [str(rank // job.per_host)],
            }
            selector = {"matchLabels": {JOB_LABEL: job.tag}, "matchExpressions": [group]}
            _add(
                _table(spec, "affinity", kind),
                "requiredDuringSchedulingIgnoredDuringExecution",
                {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"},
            )


def _quantity(size: int) -> str:
    return str(size) if size % 2**20 else f"{size // 2**20}Mi"


def _table(parent: Manifest, *keys: str) -> Manifest:
    for key in keys:
        parent = parent.setdefault(key, {})
    return parent


def _add(parent: Manifest, key: str, item: Manifest) -> None:
    parent.setdefault(key, []).append(item)
