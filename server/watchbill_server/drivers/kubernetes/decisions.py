"""Decides each job's state from its pods, and which pods to ungate or delete. It does no I/O.

A set's pods are created with a scheduling gate, which is removed once no other set is being placed.
Its runners connect only when kubelets have admitted all its pods: the set is then "gathered". Until
then nothing has run, so the pods can be deleted and the set can wait again, behind later ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from watchbill._shared.values import format_duration
from watchbill_server.drivers import NEVER_STARTED, JobState
from watchbill_server.drivers.kubernetes.options import Options
from watchbill_server.drivers.kubernetes.pods import DELETED, Outcome, Pod
from watchbill_server.reasons import NodeReason
from watchbill_server.util.timers import ConditionTimers

_INVALID_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
_FAILED_PULL = ("ErrImagePull", "ImagePullBackOff")
_PULL_TIMEOUT = 60.0
"""Time for several tries, in case a registry is only busy."""
_REJECTION_PAUSE = 15.0
"""The scheduler may choose the same host again, so a rejected pod is not replaced at once."""


@dataclass(frozen=True)
class Decision:
    state: JobState
    message: str = ""
    outcome: Outcome | None = None
    is_timeout: bool = False
    """The outcome is a timeout, which must be confirmed by a fresh list: the watch may lag."""
    ungate: Sequence[Pod] = ()
    gather: Sequence[Pod] = ()
    delete: Sequence[Pod] = ()


def decide(
    jobs: Mapping[str, Sequence[Pod]],
    outcomes: Mapping[str, Outcome],
    options: Options,
    timers: ConditionTimers,
) -> dict[str, Decision]:
    """Decides for each job, oldest first. Earlier `outcomes` stand: deleting a pod hides them."""
    decisions = {}
    is_turn_taken = any(_is_being_placed(jobs[tag]) for tag in jobs.keys() - outcomes.keys())
    for tag, pods in sorted(jobs.items(), key=lambda job: (job[1][0].created, job[0])):
        if outcome := outcomes.get(tag) or _outcome(pods):
            decisions[tag] = _pause(tag, pods, outcome, timers) or _end(pods, outcome)
        elif outcome := _timed_out(tag, pods, options, timers):
            decisions[tag] = _end(pods, outcome, is_timeout=True)
        elif _is_incomplete(pods):
            decisions[tag] = Decision(JobState.QUEUED, "Its pods are being made")
        elif all(pod.is_gated for pod in pods) and is_turn_taken:
            decisions[tag] = Decision(JobState.QUEUED, "Another node set is being placed")
        else:
            decisions[tag] = _advance(pods)
            is_turn_taken |= bool(decisions[tag].ungate)
    return decisions


def _is_incomplete(pods: Sequence[Pod]) -> bool:
    """Whether a submit is unfinished. It makes the Secret before pod 2, and ungates a lone pod."""
    return all(pod.is_gated for pod in pods) and len(pods) < max(pods[0].size, 2)


def _is_gathering(pods: Sequence[Pod]) -> bool:
    return pods[0].size > 1 and not any(pod.is_gathered for pod in pods)


def _is_being_placed(pods: Sequence[Pod]) -> bool:
    """Whether a set is being scheduled. One with no room for any pod blocks no other set."""
    placed = sum(pod.is_bound for pod in pods)
    is_begun = placed > 0 or not all(pod.is_evaluated for pod in pods)
    return _is_gathering(pods) and is_begun and placed < len(pods)


def _outcome(pods: Sequence[Pod]) -> Outcome | None:
    failures = [
        pod.failure or DELETED
        for pod in pods
        if pod.failure or (pod.is_gone and not pod.has_succeeded)
    ]
    own = [failure for failure in failures if failure.reason != DELETED.reason]
    if own:
        return own[0]
    is_short = len(pods) < pods[0].size and not _is_incomplete(pods)
    if _is_gathering(pods) and (failures or is_short):
        return Outcome(NEVER_STARTED, "A pod was deleted before every rank had a host")
    if failures:
        return failures[0]
    for pod in pods:
        if pod.wait_reason.startswith(_INVALID_IMAGE):
            return Outcome(NodeReason.IMAGE_MISSING, pod.wait_reason)
    return Outcome(message="Completed", exit_code=0) if all(p.has_succeeded for p in pods) else None


def _timed_out(
    tag: str, pods: Sequence[Pod], options: Options, timers: ConditionTimers
) -> Outcome | None:
    if _is_incomplete(pods) and timers.elapsed("made", tag, len(pods)) > options.settle_time:
        return Outcome(NEVER_STARTED, "Its submit was cut short")
    if _is_being_placed(pods) and timers.elapsed("placed", tag) > options.gather_timeout:
        span = format_duration(options.gather_timeout)
        return Outcome(NEVER_STARTED, f"After {span} (gather_timeout): {_wait_reason(pods)}")
    for pod in pods:
        if pod.is_bound and not pod.has_started:
            is_late = timers.elapsed("started", pod.name) > options.start_timeout
            if pod.wait_reason.startswith(_FAILED_PULL) and (
                is_late or timers.elapsed("pulled", pod.name) > _PULL_TIMEOUT
            ):
                return Outcome(NodeReason.IMAGE_MISSING, pod.wait_reason)
            if is_late:
                return Outcome(NodeReason.POD_STUCK, pod.wait_reason)
    return None


def _pause(
    tag: str, pods: Sequence[Pod], outcome: Outcome, timers: ConditionTimers
) -> Decision | None:
    """Keeps a job that a kubelet has rejected queued for a while, with the kubelet's message."""
    is_rejected = outcome.reason == NEVER_STARTED and any(
        pod.failure == outcome and not (pod.is_deleted or pod.is_gone) for pod in pods
    )
    if not is_rejected or timers.elapsed("rejected", tag) > _REJECTION_PAUSE:
        return None
    message = (
        f"{outcome.message}. It is submitted again after {format_duration(_REJECTION_PAUSE)}. "
        "If this goes on, check that host's kubelet and the queue's pod_template"
    )
    others = [pod for pod in pods if not (pod.has_stopped or pod.is_deleted or pod.is_gone)]
    return Decision(JobState.QUEUED, message, outcome, delete=others)


def _end(pods: Sequence[Pod], outcome: Outcome, *, is_timeout: bool = False) -> Decision:
    """Deletes a job's pods. Stopped ones go last, so that a new leader still finds the cause."""
    running = [pod for pod in pods if not (pod.has_stopped or pod.is_gone)]
    if not running:
        state = JobState.ENDED
    else:
        state = JobState.RUNNING if _has_runners(pods) else JobState.QUEUED
    delete = [pod for pod in running or pods if not (pod.is_deleted or pod.is_gone)]
    return Decision(state, outcome.message, outcome, is_timeout, delete=delete)


def _advance(pods: Sequence[Pod]) -> Decision:
    is_whole = pods[0].size > 1 and all(pod.is_admitted for pod in pods)
    return Decision(
        JobState.RUNNING if _has_runners(pods) else JobState.QUEUED,
        _wait_reason(pods),
        ungate=[pod for pod in pods if pod.is_gated],
        gather=[pod for pod in pods if is_whole and not pod.is_gathered],
    )


def _has_runners(pods: Sequence[Pod]) -> bool:
    return all(pod.has_started for pod in pods) and not _is_gathering(pods)


def _wait_reason(pods: Sequence[Pod]) -> str:
    unplaced = [pod for pod in pods if not pod.is_bound]
    message = next((pod.wait_reason for pod in unplaced or pods if pod.wait_reason), "")
    if 0 < len(unplaced) < len(pods):
        return f"{len(pods) - len(unplaced)} of {len(pods)} pods have a host. {message}".strip()
    return message
