"""What several checks ask of a history."""

from collections import defaultdict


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


def lost_their_runner(history):
    """The requests that had a runner killed under them."""
    kills = history("runner_killed")
    jobs, pids = {kill.job_id for kill in kills}, {pid for kill in kills for pid in kill.pids}
    return {node.request_id for node in every_node_seen(history) if node.job_id in jobs} | {
        start.request_id for start in history("started") if start.parent in pids
    }
