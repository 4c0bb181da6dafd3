"""Checks the directives that a request adds or skips. Nothing here does I/O."""

import re

from watchbill_server.drivers import Job, RefusedError
from watchbill_server.drivers.batch import flags
from watchbill_server.drivers.batch.flags import FOR_QUEUES, RESERVED, WHOLE_HOST, Flag
from watchbill_server.drivers.batch.options import BatchQueueOptions

OPTIONS = {
    "partition": "--queue",
    "hosts": "-n and --per-host",
    "ranks": "-n and --per-host",
    "per_host": "-n and --per-host",
    "cpu": "--cpu",
    "memory": "--memory",
    "gpus": "--gpus",
    "walltime": "--walltime",
    WHOLE_HOST: "--cpu, --memory and --gpus",
}
"""The options of a request that do what each kind of flag does."""

LAYOUT = ("hosts", "ranks", "per_host")

# What each kind of flag can raise. Memory may be counted by the CPU.
_RAISES = {
    **dict.fromkeys(LAYOUT, ("nodes", "cpu", "memory", "gpus")),
    **{kind: (kind,) for kind in ("memory", "gpus", "walltime")},
    "cpu": ("cpu", "memory"),
    WHOLE_HOST: ("cpu", "memory", "gpus"),
}
_INSTEAD = {
    **dict.fromkeys(("--job-name", "-N"), "Leave it out: a job is named after its app."),
    **dict.fromkeys(("--array", "-t", "-J"), "Use -n."),
    **dict.fromkeys(("--chdir", "-wd", "-cwd", "-d", "-w"), "Use --cwd."),
    "-l select": "Torque asks for hosts with -l nodes.",
    "-l nodes": "PBS asks for hosts with -l select.",
    "--clusters": "Use --queue.",
    "--comment": "Put it in the queue's extra_directives.",
}
# Schedulers differ on these, so one might see a flag where `flags` sees none. The last two
# words start a second job in sbatch, wherever they stand.
_UNCLEAR = re.compile(r"""[\\#"']|\s-|^:$|hetjob|packjob""", re.IGNORECASE)


def added(job: Job, queue: BatchQueueOptions, own: list[Flag]) -> list[str]:
    """Returns the request's directives, or raises RefusedError. `own` has the driver's flags."""
    if not queue.allow_directives and (job.directives or job.skip_directives):
        raise RefusedError(
            f"directives: the queue {job.queue} forbids them (allow_directives). "
            "Leave them out, or use another queue."
        )
    lines = [_one_line(text) for text in job.directives if text.strip()]
    same = {(flag.name, flag.value) for flag in own if flag.kind in OPTIONS}
    for flag in (flag for line in lines for flag in queue.flags_in(line)):
        if flag.kind in (RESERVED, FOR_QUEUES, "comment"):
            raise RefusedError(
                f"directives: watchbill could not keep track of a job with {flag.name}. "
                + _INSTEAD.get(flag.name, "Leave it out.")
            )
        if (flag.name, flag.value) not in same and (problem := _problem(job, queue, flag)):
            raise RefusedError(f"directives: {flag.name} {problem}. Use {OPTIONS[flag.kind]}.")
        if not flag.value:
            # A later copy of our flag could be read as this one's value, or be made soft by it.
            same = {(name, value) for name, value in same if name == "-pe"}
    return lines


def skips(job: Job, queue: BatchQueueOptions, line: str) -> bool:
    """Whether the request leaves this line out. Raises RefusedError if it may not."""
    whole = f"{queue.directive_prefix} {line}"
    if not (text := next((one for one in job.skip_directives if one and one in whole), "")):
        return False
    for flag in queue.flags_in(line):
        problem = "is for the queue to decide" if flag.kind == FOR_QUEUES else ""
        if problem := problem or _problem(job, queue, flag):
            raise RefusedError(
                f"skip_directives: {text[:100]!r} matches {flag.name}, and leaving that out "
                f"{problem}. Skip less."
            )
    return True


def _one_line(text: str) -> str:
    line = flags.without_prefix(text)
    try:
        is_clear = not any(map(_UNCLEAR.search, flags.words_of(line)))
    except ValueError:
        is_clear = False
    shown = flags.without_comment(line)
    if not (is_clear and line.startswith("-") and line.isprintable()) or "\\" in shown:
        raise RefusedError(
            f"directives: {text[:100]!r} cannot be given to the scheduler. Write one line that "
            "starts with '-', for one job, with no backslash, '#' or quote inside a value."
        )
    return shown


def _problem(job: Job, queue: BatchQueueOptions, flag: Flag) -> str:
    if flag.kind == "partition":
        return "could take the job out of its queue"
    # In Grid Engine the slots are the ranks too, and every resource is counted by the slot.
    kind = "ranks" if flag.name == "-pe" else flag.kind
    if kind in LAYOUT and job.size > 1:
        return "could change how the ranks are placed"
    for amount in _RAISES.get(kind, ()):
        for limit in (f"max_{amount}", f"total_{amount}"):
            if getattr(queue, limit, None) is not None:
                return f"could get round {limit} of the queue {job.queue}"
    return ""
