"""What a job's pods amount to, and what to do about them. Nothing here does I/O.

A set's pods are made behind a gate, and let through once no other set is being placed. Its runners
call only when every pod has a host that has admitted it. Until then nothing has run, so the pods
can be given back and the set can wait again, behind those that came since.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from watchbill._shared.values import format_duration
from watchbill_server.drivers.interface import NEVER_STARTED, JobState
from watchbill_server.drivers.kubernetes.options import Options
from watchbill_server.drivers.kubernetes.pods import DELETED, Ending, Pod
from watchbill_server.util.timers import ConditionTimers

_HOPELESS_IMAGE = ("InvalidImageName", "ErrImageNeverPull")
_FAILED_PULL = ("ErrImagePull", "ImagePullBackOff")
_PULL_PATIENCE = 60.0
"""Time for several tries, in case a registry is only busy."""
_REJECTION_PAUSE = 15.0
"""The scheduler may choose the same host again, so a rejected pod is not replaced at once."""


@dataclass(frozen=True)
class Decision:
    state: JobState
    words: str = ""
    ending: Ending | None = None
    is_impatient: bool = False
    """The ending rests on nothing having changed, which only a current list can show."""
    ungate: Sequence[Pod] = ()
    gather: Sequence[Pod] = ()
    delete: Sequence[Pod] = ()


def decide(
    jobs: Mapping[str, Sequence[Pod]],
    endings: Mapping[str, Ending],
    options: Options,
    timers: ConditionTimers,
) -> dict[str, Decision]:
    """`endings` are those of earlier decisions. They stand, since deleting a pod hides them."""
    decisions = {}
    is_turn_taken = any(_is_being_placed(jobs[tag]) for tag in jobs.keys() - endings.keys())
    for tag, pods in sorted(jobs.items(), key=lambda job: (job[1][0].created, job[0])):
        if ending := endings.get(tag) or _ending(pods):
            decisions[tag] = _pause(tag, pods, ending, timers) or _end(pods, ending)
        elif ending := _overdue(tag, pods, options, timers):
            decisions[tag] = _end(pods, ending, is_impatient=True)
        elif _is_half_made(pods):
            decisions[tag] = Decision(JobState.QUEUED, "Its pods are being made")
        elif all(pod.is_gated for pod in pods) and is_turn_taken:
            decisions[tag] = Decision(JobState.QUEUED, "Another node set is being placed")
        else:
            decisions[tag] = _advance(pods)
            is_turn_taken |= bool(decisions[tag].ungate)
    return decisions


def _is_half_made(pods: Sequence[Pod]) -> bool:
    """A submit makes the Secret before the second pod, and ungates a single pod last."""
    return all(pod.is_gated for pod in pods) and len(pods) < max(pods[0].size, 2)


def _is_gathering(pods: Sequence[Pod]) -> bool:
    return pods[0].size > 1 and not any(pod.is_gathered for pod in pods)


def _is_being_placed(pods: Sequence[Pod]) -> bool:
    """A set for which there is no room at all holds nothing, and is in nobody's way."""
    placed = sum(pod.is_placed for pod in pods)
    is_begun = placed > 0 or not all(pod.is_judged for pod in pods)
    return _is_gathering(pods) and is_begun and placed < len(pods)


def _ending(pods: Sequence[Pod]) -> Ending | None:
    failures = [
        pod.failure or DELETED
        for pod in pods
        if pod.failure or (pod.is_gone and not pod.has_succeeded)
    ]
    own = [failure for failure in failures if failure.reason != DELETED.reason]
    if own:
        return own[0]
    is_short = len(pods) < pods[0].size and not _is_half_made(pods)
    if _is_gathering(pods) and (failures or is_short):
        return Ending(NEVER_STARTED, "A pod was deleted before every rank had a host")
    if failures:
        return failures[0]
    for pod in pods:
        if pod.obstacle.startswith(_HOPELESS_IMAGE):
            return Ending("image_missing", pod.obstacle)
    return Ending(words="Completed", exit_code=0) if all(p.has_succeeded for p in pods) else None


def _overdue(
    tag: str, pods: Sequence[Pod], options: Options, timers: ConditionTimers
) -> Ending | None:
    if _is_half_made(pods) and timers.elapsed("made", tag, len(pods)) > options.settle_time:
        return Ending(NEVER_STARTED, "Its submit was cut short")
    if _is_being_placed(pods) and timers.elapsed("placed", tag) > options.gather_timeout:
        span = format_duration(options.gather_timeout)
        return Ending(NEVER_STARTED, f"After {span} (gather_timeout): {_obstacle(pods)}")
    for pod in pods:
        if pod.is_placed and not pod.has_started:
            is_late = timers.elapsed("started", pod.name) > options.start_timeout
            if pod.obstacle.startswith(_FAILED_PULL) and (
                is_late or timers.elapsed("pulled", pod.name) > _PULL_PATIENCE
            ):
                return Ending("image_missing", pod.obstacle)
            if is_late:
                return Ending("pod_stuck", pod.obstacle)
    return None


def _pause(
    tag: str, pods: Sequence[Pod], ending: Ending, timers: ConditionTimers
) -> Decision | None:
    """A job that a kubelet has rejected stays queued for a while, and shows why."""
    is_rejected = ending.reason == NEVER_STARTED and any(
        pod.failure == ending and not (pod.is_deleted or pod.is_gone) for pod in pods
    )
    if not is_rejected or timers.elapsed("rejected", tag) > _REJECTION_PAUSE:
        return None
    words = (
        f"{ending.words}. It is submitted again after {format_duration(_REJECTION_PAUSE)}. "
        "If this goes on, check that host's kubelet and the queue's pod_template"
    )
    others = [pod for pod in pods if not (pod.has_stopped or pod.is_deleted or pod.is_gone)]
    return Decision(JobState.QUEUED, words, ending, delete=others)


def _end(pods: Sequence[Pod], ending: Ending, *, is_impatient: bool = False) -> Decision:
    """Pods that have stopped go last, so that a replica that takes over still finds the cause."""
    running = [pod for pod in pods if not (pod.has_stopped or pod.is_gone)]
    if not running:
        state = JobState.ENDED
    else:
        state = JobState.RUNNING if _has_runners(pods) else JobState.QUEUED
    delete = [pod for pod in running or pods if not (pod.is_deleted or pod.is_gone)]
    return Decision(state, ending.words, ending, is_impatient, delete=delete)


def _advance(pods: Sequence[Pod]) -> Decision:
    is_whole = pods[0].size > 1 and all(pod.is_admitted for pod in pods)
    return Decision(
        JobState.RUNNING if _has_runners(pods) else JobState.QUEUED,
        _obstacle(pods),
        ungate=[pod for pod in pods if pod.is_gated],
        gather=[pod for pod in pods if is_whole and not pod.is_gathered],
    )


def _has_runners(pods: Sequence[Pod]) -> bool:
    return all(pod.has_started for pod in pods) and not _is_gathering(pods)


def _obstacle(pods: Sequence[Pod]) -> str:
    unplaced = [pod for pod in pods if not pod.is_placed]
    words = next((pod.obstacle for pod in unplaced or pods if pod.obstacle), "")
    if 0 < len(unplaced) < len(pods):
        return f"{len(pods) - len(unplaced)} of {len(pods)} pods have a host. {words}".strip()
    return words
