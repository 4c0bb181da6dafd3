"""What several checks ask of a history."""

from collections import defaultdict
from types import SimpleNamespace


def grouped(events, field):
    groups = defaultdict(list)
    for event in events:
        groups[getattr(event, field)].append(event)
    return groups


def overtaken(answers, reads, progress):
    """Pairs of an answer, and a read that began after it and yet shows less progress."""
    waiting = sorted(answers, key=lambda answer: answer.until, reverse=True)
    furthest = None
    for read in sorted(reads, key=lambda read: read.at):
        while waiting and waiting[-1].until < read.at:
            answer = waiting.pop()
            furthest = max(furthest or answer, answer, key=progress)
        if furthest and progress(read) < progress(furthest):
            yield furthest, read


def waited_in_vain(history, *whats):
    for event in history("waited_in_vain"):
        if event.what in whats:
            yield f"with no fault left, the run waited in vain for {event.what}"


def nodes_in(event):
    result = event.result
    return result if isinstance(result, list) else getattr(result, "nodes", [result])


def node_answers(history):
    return history.results("record", "request", "reconstruct", "release", "get_nodes")


def every_node_seen(history):
    seen = [node for event in node_answers(history) + history("nodes") for node in nodes_in(event)]
    return seen + [node for event in history("final") for node in event.nodes]


def losses(history):
    """The faults that took a job: its runner was killed, or Slurm preempted or forgot it."""
    lost = history("runner_killed", "job_lost")
    hosts = grouped((host for final in history("final") for host in final.hosts), "job_id")
    if not hosts:
        return lost
    # The job of a pool's host takes with it the jobs that were placed there.
    of_apps = [node for event in history("app_nodes") for node in event.result.nodes]
    of_sweeps = [node for call in history.results("get_sweep") for node in call.result]
    placed = grouped(every_node_seen(history) + of_apps + of_sweeps, "host")
    return lost + [
        SimpleNamespace(**{**vars(loss), "job_id": job})
        for loss in lost
        for host in hosts[loss.job_id]
        for job in {node.job_id for node in placed[host.id]}
    ]


def took(loss, start):
    """Whether this loss was of the job that ran this command."""
    return start.parent in getattr(loss, "pids", ()) or start.slurm_job == loss.job_id


def lost_their_runner(history):
    """The requests that had a job taken from under them."""
    lost = losses(history)
    jobs = {loss.job_id for loss in lost}
    return {node.request_id for node in every_node_seen(history) if node.job_id in jobs} | {
        start.request_id for start in history("started") if any(took(one, start) for one in lost)
    }


def blames_the_folder(node):
    """Whether its job could not start for want of the shared folder. A submit must wait."""
    could_not_start = node.reason in ("job_ended", "start_failed")
    return could_not_start and "/shared/watchbill-jobs" in node.message + node.log_tail


def began(fault):
    return getattr(fault, "since", fault.at)


def during(faults, start, end):
    return [fault for fault in faults if began(fault) < end and start < fault.at]
