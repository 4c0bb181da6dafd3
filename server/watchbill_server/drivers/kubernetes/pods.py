"""What one pod's status says. Nothing here does I/O."""

from dataclasses import dataclass

from watchbill_server.drivers.interface import NEVER_STARTED
from watchbill_server.drivers.kubernetes.bootstrap import UNUSABLE_IMAGE
from watchbill_server.drivers.kubernetes.manifests import (
    CONTAINER,
    GATE,
    GATHERED,
    JOB_LABEL,
    SIZE,
    Manifest,
)

_REASONS = {
    "DeadlineExceeded": "walltime",
    "OOMKilled": "out_of_memory",
    "Evicted": "evicted",
    "EvictionByEvictionAPI": "evicted",
    "TerminationByKubelet": "evicted",
    "Preempting": "preempted",
    "PreemptionByScheduler": "preempted",
    "DeletionByPodGC": "host_failed",
    "DeletionByTaintManager": "host_failed",
    "StartError": "image_unusable",
}
_DISRUPTIONS = ("DisruptionTarget", "TerminationTarget")
_UNJUDGED = (None, "SchedulingGated")
# A kubelet has many reasons, such as OutOfcpu and SysctlForbidden, and these words for all.
_REJECTED = "Pod was rejected"


@dataclass(frozen=True)
class Ending:
    reason: str = ""
    words: str = ""
    exit_code: int | None = None
    output: str = ""


DELETED = Ending("cancelled", "The pod was deleted")


@dataclass(frozen=True)
class Pod:
    name: str
    namespace: str
    tag: str
    size: int
    """Of its job."""
    created: str
    is_gated: bool
    """By us."""
    is_judged: bool
    """The scheduler has placed it, found no room for it, or may not look at it yet."""
    is_placed: bool
    is_admitted: bool
    """Its kubelet has taken it on."""
    is_gathered: bool
    has_started: bool
    has_stopped: bool
    has_succeeded: bool
    is_deleted: bool
    """Its processes may still be running."""
    obstacle: str
    """Why it has not started, as Kubernetes's reason and message."""
    failure: Ending | None
    is_gone: bool = False


def read(pod: Manifest) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    annotations = metadata.get("annotations", {})
    states = {
        one["name"]: one.get("state", {})
        for one in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    }
    state = states.get(annotations.get(CONTAINER), {})
    terminated = state.get("terminated", {})
    conditions = {one["type"]: one for one in status.get("conditions", ())}
    scheduled = conditions.get("PodScheduled", {})
    gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
    is_placed, is_deleted = "nodeName" in spec, "deletionTimestamp" in metadata
    has_succeeded = terminated.get("exitCode") == 0
    # A failure's cause comes with the phase, which lags, and which a sidecar holds up for good.
    has_stopped = (
        status.get("phase") in ("Succeeded", "Failed")
        or has_succeeded
        or (bool(terminated) and len(spec["containers"]) > 1)
        or (is_deleted and not is_placed)
    )
    waiting = [one["waiting"] for one in states.values() if "waiting" in one]
    waiting.sort(key=lambda one: one.get("reason") in ("PodInitializing", "ContainerCreating"))
    obstacle = _words(waiting[0] if waiting else {} if is_placed else scheduled)
    has_failed = (has_stopped or is_deleted) and not has_succeeded
    failure = _failure(status, conditions, terminated, is_deleted) if has_failed else None
    if failure and status.get("message", "").startswith(_REJECTED):
        has_run = "running" in state or bool(terminated.get("startedAt"))
        failure = _rejection(status, spec.get("nodeName", ""), has_run)
    return Pod(
        name=metadata["name"],
        namespace=metadata["namespace"],
        tag=metadata["labels"].get(JOB_LABEL, ""),
        size=int(size) if (size := annotations.get(SIZE, "")).isdecimal() else 1,
        created=str(metadata.get("creationTimestamp")),
        is_gated=GATE in gates,
        is_judged=is_placed or bool(gates) or scheduled.get("reason") not in _UNJUDGED,
        is_placed=is_placed,
        is_admitted=bool(states),
        is_gathered=GATHERED in annotations,
        has_started="running" in state or bool(terminated),
        has_stopped=has_stopped,
        has_succeeded=has_succeeded,
        is_deleted=is_deleted,
        obstacle=f"SchedulingGated: {', '.join(gates)}" if gates else obstacle,
        failure=failure,
    )


def _rejection(status: Manifest, host: str, has_run: bool) -> Ending:
    """A kubelet that restarts judges its running pods again."""
    if has_run:
        return Ending("evicted", _words(status))
    return Ending(NEVER_STARTED, f"{_words(status).rstrip('. ')} (on {host})")


def _failure(
    status: Manifest, conditions: Manifest, terminated: Manifest, is_deleted: bool
) -> Ending:
    code, output = terminated.get("exitCode"), terminated.get("message", "")
    container = {"reason": terminated.get("reason")}
    disruptions = [
        one for kind in _DISRUPTIONS if (one := conditions.get(kind, {})).get("status") == "True"
    ]
    for cause in (status, *disruptions, container):
        if reason := _REASONS.get(cause.get("reason") or ""):
            return Ending(reason, _words(cause), code, output)
    if code == UNUSABLE_IMAGE:
        return Ending("image_unusable", _words(container), code, output)
    if disruptions:
        return Ending("evicted", _words(disruptions[0]), code, output)
    if is_deleted:
        return Ending(DELETED.reason, DELETED.words, code, output)
    for init in status.get("initContainerStatuses", ()):
        if not terminated and (end := init.get("state", {}).get("terminated", {})).get("exitCode"):
            return Ending("", f"Init container {init['name']}: {_words(end)}", end["exitCode"])
    return Ending("", _words(status) or _words(container), code, output)


def _words(cause: Manifest) -> str:
    return ": ".join(filter(None, (cause.get("reason"), cause.get("message"))))[:1000]
