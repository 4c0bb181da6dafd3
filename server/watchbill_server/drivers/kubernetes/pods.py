"""Reduces a pod's manifest and status to what the driver decides on. Nothing here does I/O."""

from dataclasses import dataclass
from datetime import datetime

from watchbill_server.drivers import NEVER_STARTED
from watchbill_server.drivers.kubernetes import manifests
from watchbill_server.drivers.kubernetes.bootstrap import UNUSABLE_IMAGE
from watchbill_server.drivers.kubernetes.manifests import Manifest
from watchbill_server.reasons import NodeReason

_REASONS = {
    "DeadlineExceeded": NodeReason.WALLTIME,
    "OOMKilled": NodeReason.OUT_OF_MEMORY,
    "Evicted": NodeReason.EVICTED,
    "EvictionByEvictionAPI": NodeReason.EVICTED,
    "TerminationByKubelet": NodeReason.EVICTED,
    "Preempting": NodeReason.PREEMPTED,
    "PreemptionByScheduler": NodeReason.PREEMPTED,
    "DeletionByPodGC": NodeReason.HOST_FAILED,
    "DeletionByTaintManager": NodeReason.HOST_FAILED,
    "StartError": NodeReason.IMAGE_UNUSABLE,
}
_DISRUPTIONS = ("DisruptionTarget", "TerminationTarget")
_NOT_EVALUATED = (None, "SchedulingGated")
# A kubelet has many reasons, such as OutOfcpu and SysctlForbidden, and this prefix for all.
_REJECTED = "Pod was rejected"


@dataclass(frozen=True)
class Outcome:
    reason: str = ""
    message: str = ""
    exit_code: int | None = None
    output: str = ""


DELETED = Outcome(NodeReason.CANCELLED, "The pod was deleted")


@dataclass(frozen=True)
class Pod:
    name: str
    namespace: str
    tag: str
    size: int
    """The number of pods in its job."""
    created: str
    is_gated: bool
    """It has watchbill's scheduling gate."""
    is_evaluated: bool
    """The scheduler has bound it or found it unschedulable, or a gate holds it back."""
    is_bound: bool
    is_admitted: bool
    """Its kubelet has admitted it."""
    is_gathered: bool
    has_started: bool
    has_stopped: bool
    has_succeeded: bool
    is_deleted: bool
    """It has a deletionTimestamp. Its processes may still be running."""
    wait_reason: str
    """Why it has not started, as Kubernetes's reason and message."""
    failure: Outcome | None
    ends_at: float | None
    """When activeDeadlineSeconds is over. That counts from before the image is pulled."""
    is_gone: bool = False


def read(pod: Manifest) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    annotations = metadata.get("annotations", {})
    states = {
        one["name"]: one.get("state", {})
        for one in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    }
    state = states.get(annotations.get(manifests.CONTAINER), {})
    terminated = state.get("terminated", {})
    conditions = {one["type"]: one for one in status.get("conditions", ())}
    scheduled = conditions.get("PodScheduled", {})
    gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
    is_bound, is_deleted = "nodeName" in spec, "deletionTimestamp" in metadata
    has_succeeded = terminated.get("exitCode") == 0
    # A failure's cause comes with the phase, which lags, and which a sidecar holds up for good.
    has_stopped = (
        status.get("phase") in ("Succeeded", "Failed")
        or has_succeeded
        or (bool(terminated) and len(spec["containers"]) > 1)
        or (is_deleted and not is_bound)
    )
    waiting = [one["waiting"] for one in states.values() if "waiting" in one]
    waiting.sort(key=lambda one: one.get("reason") in ("PodInitializing", "ContainerCreating"))
    wait_reason = _message(waiting[0] if waiting else {} if is_bound else scheduled)
    has_failed = (has_stopped or is_deleted) and not has_succeeded
    failure = _failure(status, conditions, terminated, is_deleted) if has_failed else None
    if failure and status.get("message", "").startswith(_REJECTED):
        has_run = "running" in state or bool(terminated.get("startedAt"))
        failure = _rejection(status, spec.get("nodeName", ""), has_run)
    return Pod(
        name=metadata["name"],
        namespace=metadata["namespace"],
        tag=metadata["labels"].get(manifests.JOB_LABEL, ""),
        size=int(size) if (size := annotations.get(manifests.SIZE, "")).isdecimal() else 1,
        created=str(metadata.get("creationTimestamp")),
        is_gated=manifests.GATE in gates,
        is_evaluated=is_bound or bool(gates) or scheduled.get("reason") not in _NOT_EVALUATED,
        is_bound=is_bound,
        is_admitted=bool(states),
        is_gathered=manifests.GATHERED in annotations,
        has_started="running" in state or bool(terminated),
        has_stopped=has_stopped,
        has_succeeded=has_succeeded,
        is_deleted=is_deleted,
        wait_reason=f"SchedulingGated: {', '.join(gates)}" if gates else wait_reason,
        failure=failure,
        ends_at=_ends_at(spec, status),
    )


def _ends_at(spec: Manifest, status: Manifest) -> float | None:
    if not (status.get("startTime") and spec.get("activeDeadlineSeconds")):
        return None
    started = datetime.fromisoformat(str(status["startTime"]).replace("Z", "+00:00"))
    return started.timestamp() + int(spec["activeDeadlineSeconds"])


def _rejection(status: Manifest, host: str, has_run: bool) -> Outcome:
    """Classifies a kubelet's rejection. A restarted kubelet may reject pods that have run."""
    if has_run:
        return Outcome(NodeReason.EVICTED, _message(status))
    return Outcome(NEVER_STARTED, f"{_message(status).rstrip('. ')} (on {host})")


def _failure(
    status: Manifest, conditions: Manifest, terminated: Manifest, is_deleted: bool
) -> Outcome:
    code, output = terminated.get("exitCode"), terminated.get("message", "")
    container = {"reason": terminated.get("reason")}
    disruptions = [
        one for kind in _DISRUPTIONS if (one := conditions.get(kind, {})).get("status") == "True"
    ]
    for cause in (status, *disruptions, container):
        if reason := _REASONS.get(cause.get("reason") or ""):
            return Outcome(reason, _message(cause), code, output)
    if code == UNUSABLE_IMAGE:
        return Outcome(NodeReason.IMAGE_UNUSABLE, _message(container), code, output)
    if disruptions:
        return Outcome(NodeReason.EVICTED, _message(disruptions[0]), code, output)
    if is_deleted:
        return Outcome(DELETED.reason, DELETED.message, code, output)
    for init in status.get("initContainerStatuses", ()):
        if not terminated and (end := init.get("state", {}).get("terminated", {})).get("exitCode"):
            return Outcome("", f"Init container {init['name']}: {_message(end)}", end["exitCode"])
    return Outcome("", _message(status) or _message(container), code, output)


def _message(cause: Manifest) -> str:
    return ": ".join(filter(None, (cause.get("reason"), cause.get("message"))))[:1000]
