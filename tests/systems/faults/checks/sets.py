"""Checks of node sets, restarts and execs. Each yields its violations, as sentences.

Each rank's attempt and each exec has a mark of its own, so `nodes.once` holds them to one start.
"""

import math
from collections import defaultdict

from tests.systems.faults import commands
from tests.systems.faults.checks.common import blames_the_folder, during, grouped, losses

_RECONNECTING = 5
"""Seconds around a fault's own in which a runner may be between two replicas."""


def attempts(history):
    """Two attempts never overlap, and only a failure begins another."""
    last_seen = {event.pid: event.last_seen for event in history("ended")}
    for request_id, starts in _starts(history).items():
        for attempt, start in starts:
            earlier = (old for number, old in starts if number < attempt)
            if any(last_seen.get(old.pid, math.inf) > start.at for old in earlier):
                yield f"{start.request_id} started while an earlier attempt ran"
            if attempt > 2 and not _may_have_lost_a_runner(history, request_id):
                yield f"{start.request_id} started, though its set had failed only once"
    execs = grouped(history("exec"), "request_id")
    for call in history.results("free_set"):
        if not (execs[call.request_id] or _may_have_lost_a_runner(history, call.request_id)):
            yield f"{call.request_id} never became ready again after its failure"
    refused = [call for call in history("exec") if call.error == "NODE_SET_NOT_RUNNING"]
    for call in history.results("exec") + refused:
        is_right = call.result == [0, 0] or _lost_its_connection(history, call)
        if not is_right and not _may_have_lost_a_runner(history, call.request_id):
            yield f"an exec did not succeed on every rank: {call}"
    for request_id, calls in grouped(history.results("get_retried"), "request_id").items():
        # No `restart_on` covers a node that could not be started.
        node = calls[-1].result
        is_excused = node.reason == "start_failed" and blames_the_folder(node)
        # Nor one whose queued job Slurm has forgotten, which cannot be told from a cancel.
        forgotten = {loss.job_id for loss in history("job_lost") if loss.cause == "forgotten"}
        is_excused |= node.reason == "cancelled" and node.job_id in forgotten
        if node.state == "failed" and not is_excused:
            yield f"{request_id} was not restarted: {node}"


def all_or_nothing(history):
    for call in history.results("get_set"):
        ranks = call.result.nodes
        running = {node.incarnation for node in ranks if node.pid and node.state == "ready"}
        if any(node.incarnation not in running or not node.host for node in ranks if running):
            yield f"a rank ran before its whole set had a place: {call}"
    last_seen = {event.pid: event.last_seen for event in history("ended")}
    starts = _starts(history)
    for call in history.results("free_set", "free_retried"):
        for _, start in starts[call.request_id]:
            if last_seen.get(start.pid, 0) > call.until:
                yield f"{start.request_id} ran on after its set was freed"
    for event in history("final"):
        for request_id, ranks in grouped(event.ranks, "request_id").items():
            if len(ranks) != 2 or any(node.state not in ("finished", "failed") for node in ranks):
                yield f"{request_id} was not freed whole: {ranks}"


def _lost_its_connection(history, call):
    """That ends an exec on a rank, which must say so. It takes a fault."""
    is_explained = call.result and all(one == 0 or isinstance(one, str) for one in call.result)
    return is_explained and any(
        fault.at - _RECONNECTING < call.until and call.at < fault.at + fault.seconds + _RECONNECTING
        for fault in history("fault")
    )


def _starts(history):
    """By request, each start of a rank's command, with its attempt."""
    starts = defaultdict(list)
    for start in history("started"):
        request_id, *place = start.request_id.split("/")
        if place and commands.kind_of(request_id) != "exec":
            starts[request_id].append((int(place[1]), start))
    return starts


def _may_have_lost_a_runner(history, request_id):
    def calls(*kinds):
        return [call for call in history(*kinds) if call.request_id == request_id]

    began = calls("create_set", "create_retried")[0].at
    ended = max((call.until for call in calls("free_set", "free_retried")), default=math.inf)
    return during(losses(history) + history("folder_lost"), began, ended)
