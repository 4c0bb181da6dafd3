"""Checks of what became of requests. Each yields its violations, as sentences."""

import math
from collections import defaultdict

from tests.systems.faults import commands
from tests.systems.faults.checks.common import (
    blames_the_folder,
    during,
    every_node_seen,
    grouped,
    losses,
    lost_their_runner,
    node_answers,
    nodes_in,
    overtaken,
    took,
    waited_in_vain,
)
from tests.systems.faults.growing_pool import HOST_PREFIX, MOST_HOSTS
from tests.systems.faults.trial import LIMIT

# Pending and submitted are one stage, since a job that never arrived sends its node back.
_STAGES = {"starting": 1, "ready": 2, "stopping": 3, "finished": 4, "failed": 4}
_WAITING = ("pending", "submitted", "starting")
_ENDED = ("finished", "failed")


def node_watches(history):
    for updates in grouped(history("nodes"), "who").values():
        told = {}
        for node in (node for update in updates for node in update.result.nodes):
            if _progress(node) < _progress(told.get(node.id, node)):
                yield f"a watch went back in time, from {told[node.id]} to {node}"
            told[node.id] = node


def node_reads(history):
    def progress(call):
        return [_progress(node) for node in nodes_in(call)]

    for calls in grouped(node_answers(history), "request_id").values():
        reads = [call for call in calls if call.kind == "get_nodes"]
        for earlier, read in overtaken(calls, reads, progress):
            yield f"a read is behind what had been acknowledged: {read} after {earlier}"


def once(history):
    ids = defaultdict(set)
    for call in node_answers(history):
        ids[call.request_id].update(node.id for node in nodes_in(call))
    for request_id, nodes in ids.items():
        if len(nodes) > 1:
            yield f"{request_id} gave several nodes: {sorted(nodes)}"
    restarts, unlucky = grouped(history("reconstruct"), "request_id"), lost_their_runner(history)
    final = {node.request_id: node for event in history("final") for node in event.nodes}
    for request_id, starts in grouped(history("started"), "request_id").items():
        # A restart whose runner is killed under it is made again, in a new job.
        allowed = 1 + len(restarts[request_id]) * (2 if request_id in unlucky else 1)
        if commands.kind_of(request_id) == "kept":
            continue  # An app's nodes share their command, and `apps.each_step_once` counts them.
        if request_id in final:
            allowed = min(allowed, final[request_id].incarnation)
        if len(starts) > allowed:
            yield f"the command of {request_id} started {len(starts)} times, not {allowed}"


def survival(history):
    lost = losses(history)
    ends = {event.pid: event.at for event in history("ended")}
    releases, restarts = (grouped(history(k), "request_id") for k in ("release", "reconstruct"))
    for request_id, starts in grouped(history("started"), "request_id").items():
        for earlier, start in enumerate(s for s in starts if not any(took(x, s) for x in lost)):
            if commands.kind_of(request_id) == "healthy" and (end := ends.get(start.pid)):
                released = any(call.at < end for call in releases[request_id])
                restarted = sum(call.at < end for call in restarts[request_id]) > earlier
                if not (released or restarted):
                    yield f"the healthy command of {request_id} was stopped unasked at {end}"
    unlucky = lost_their_runner(history)
    reasons = {"doomed": "exited_before_ready", "unready": "timeout"}
    for node in {node.id: node for node in every_node_seen(history) if _failed(node)}.values():
        expected = reasons.get(commands.kind_of(node.request_id))
        is_excused = node.request_id in unlucky or _missed_the_folder(history, node)
        if node.reason != expected and not is_excused:
            yield f"a node failed through no fault of its own: {node}"
    for event in history("final"):
        kept = {node.request_id for node in event.nodes}
        for request_id in {call.request_id for call in history.results("record", "request")} - kept:
            yield f"the acknowledged request {request_id} was lost"
    yield from waited_in_vain(history, "a request to finish", "every call to be answered")


def sweeps(history):
    """Each node of a sweep ran its own index and succeeded. In a pool, they share jobs."""
    lost, starts = losses(history), grouped(history("started"), "request_id")
    for request_id, calls in grouped(history.results("get_sweep"), "request_id").items():
        nodes = calls[-1].result
        ran = [one for n in range(commands.SWEEP) for one in starts[f"{request_id}.{n}"]]
        for node in filter(_failed, nodes):
            is_lost = any(loss.job_id == node.job_id for loss in lost)
            if not (is_lost or (blames_the_folder(node) and history("folder_lost"))):
                yield f"a node of a sweep failed through no fault of its own: {node}"
        succeeded = sum(node.exit_code == 0 for node in nodes)
        if len(nodes) != commands.SWEEP or len({one.request_id for one in ran}) < succeeded:
            yield f"{request_id} ran {[one.request_id for one in ran]}, and ended as {nodes}"


def no_leaks(history):
    said_gone = [call for call in history("request") if call.error == "REQUEST_TIMED_OUT"] + [
        call
        for call in history.results("release")
        if all(node.state in _ENDED for node in call.result)
    ]
    starts = grouped(history("started"), "request_id")
    last_seen = {event.pid: event.last_seen for event in history("ended")}
    for call in said_gone:
        for start in starts[call.request_id]:
            if last_seen.get(start.pid, 0) > call.until:
                yield f"the command of {call.request_id} ran on after this answer: {call}"
    for _ in history("bystander_ended"):
        yield "a job of another installation was ended"
    yield from waited_in_vain(history, "every job to end")


def limits(history):
    # A controller that forgets a job's end lists it again, through no act of the service.
    forgotten = {loss.job_id for loss in history("job_lost") if loss.cause == "forgotten"}
    for event in history("jobs"):
        ids = [j for j in event.ids if j.removeprefix(HOST_PREFIX).split("/")[0] not in forgotten]
        if (hosts := sum(job.startswith(HOST_PREFIX) for job in ids)) > MOST_HOSTS:
            yield f"a pool had more than {MOST_HOSTS} hosts: {event}"
        if len(ids) - hosts > LIMIT:
            yield f"the scheduler held more than {LIMIT} jobs: {event}"


def warm_starts(history):
    """A node that takes a slot as it is requested is pending and starting at the same instant."""
    events = [event for final in history("final") for event in final.events]
    asked = {(event.node_id, event.time) for event in events if event.kind == "node_pending"}
    return sum((e.node_id, e.time) in asked for e in events if e.kind == "node_starting")


def reasons(history):
    for node in every_node_seen(history):
        if (node.state in _WAITING or _failed(node)) and not (node.reason and node.message):
            yield f"a node does not say why it is {node.state}: {node}"
    unlucky = lost_their_runner(history)

    def is_doomed(request_id):
        return commands.kind_of(request_id) == "doomed" and request_id not in unlucky

    for call in history.results("get_nodes"):
        for node in filter(_failed, call.result if is_doomed(call.request_id) else ()):
            if _missed_the_folder(history, node):
                continue
            if node.exit_code != commands.EXIT_CODE or commands.LAST_WORDS not in node.log_tail:
                yield f"a failed node lacks its exit code or the end of its log: {node}"
    for call in history("request"):
        is_failure = call.error == "NODE_FAILED" and is_doomed(call.request_id)
        has_run = call.request_id in grouped(history("started"), "request_id")
        if is_failure and has_run and commands.LAST_WORDS not in call.message:
            yield f"a waiter was not told the end of its node's log: {call}"
    causes = defaultdict(set)
    for loss in losses(history):
        causes[loss.job_id].add(getattr(loss, "cause", "killed"))
    for node in (node for event in history("final") for node in event.nodes if _failed(node)):
        is_healthy = commands.kind_of(node.request_id) == "healthy"
        if is_healthy and causes[node.job_id] == {"preempted"} and node.reason != "preempted":
            yield f"a node does not say that it was preempted: {node}"


def _missed_the_folder(history, node):
    """A job cannot start without the shared folder. Its node must say so."""
    calls = [c for c in history("record", "request") if c.request_id == node.request_id]
    starts = [start for start in history("started") if start.request_id == node.request_id]
    return (
        len(starts) < node.incarnation
        and blames_the_folder(node)
        and during(history("folder_lost"), calls[0].at if calls else 0, math.inf)
    )


def _progress(node):
    return node.incarnation, _STAGES.get(node.state, 0)


def _failed(node):
    return node.state == "failed"
