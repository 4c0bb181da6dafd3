"""Decides a job's directives, from its needs, its queue and its request. Nothing here does I/O."""

import re
import shlex
from collections.abc import Collection, Mapping
from typing import NamedTuple

from watchbill_server.drivers import Job, RefusedError
from watchbill_server.drivers.batch import flags, requested
from watchbill_server.drivers.batch.flags import Flag
from watchbill_server.drivers.batch.options import PLACEHOLDER, PLACEHOLDERS, BatchQueueOptions
from watchbill_server.drivers.batch.scripts import checked, values_for
from watchbill_server.drivers.common import allowed_resource

# Dropping any other directive leaves the site's default, which is the point of dropping it.
_NEVER_IGNORED = ("account", "qos", "gpus")


class Header(NamedTuple):
    lines: list[str]
    arguments: list[str]
    """The queue's `submit_args`."""
    flags: list[Flag]
    """Those of both, with the one that counts last."""

    def has(self, *names: str) -> bool:
        return any(flag.name in names for flag in self.flags)


def build(
    job: Job, queue: BatchQueueOptions, defaults: Mapping[str, str], resource_value: re.Pattern[str]
) -> Header:
    """`defaults` has the directives that the job needs, each empty if it is unsupported."""
    values = values_for(job, queue)
    own = _named(job, queue, defaults, values)
    added = requested.added(job, queue, _flags(queue, own.values()))
    replaced = {flag.kind for flag in _flags(queue, added) if flag.replaces}
    asked = _asked_for(job, defaults)
    # A fixed number of GPUs may come with their type, so that one stays, and is checked below.
    overruled = ({name for name in asked if own.get(name)} | replaced) - {"gpus"}
    lines = [line for name, line in own.items() if name not in replaced]
    for template in queue.extra_directives:
        if _can_fill(template, values):
            written = queue.flags_in(template)
            kept = _without_fixed(written, overruled)
            line = template if kept == written else shlex.join(flags.words_in(kept))
            lines.append(_filled(line, values))
    lines += [_filled(one, values) for one in _preemptible(job, queue) if _can_fill(one, values)]
    lines += _resources(job, queue, resource_value)
    lines = [line for line in lines if line and not requested.skips(job, queue, line)] + added
    arguments = _arguments(queue, overruled, values)
    header = Header(lines, arguments, _flags(queue, lines) + queue.read_flags(arguments))
    _require_enough(job, header, asked, values)
    _require_gpu_type(job, queue, header)
    return header


def _named(
    job: Job, queue: BatchQueueOptions, defaults: Mapping[str, str], values: Mapping[str, object]
) -> dict[str, str]:
    """Fills in the directives that the job needs, and any other that the queue spells out."""
    lines = {}
    for name in queue.directive_names:
        template = queue.directives.get(name, defaults.get(name, ""))
        # A set with no per_host may have any number of hosts.
        known = {"hosts": f"1-{job.size}", **values} if name == "hosts" else values
        if name not in defaults and (name == "gpus" or not _can_fill(template, known)):
            continue
        if not template and name in _NEVER_IGNORED and getattr(job, name):
            raise RefusedError(
                f"{name}: the queue {job.queue} has no way to ask for it. "
                f"Leave it out, or set directives.{name} in the queue's settings."
            )
        if lacking := set(PLACEHOLDER.findall(template)) - known.keys():
            raise RefusedError(
                f"{name}: the queue {job.queue} asks for it as {template}, and this request gives "
                f"no {{{min(lacking)}}}. Add to the request, or change directives.{name}."
            )
        lines[name] = _filled(template, known)
    return lines


def _asked_for(job: Job, defaults: Collection[str]) -> set[str]:
    """Names the directives whose amounts the request chose. One CPU and one rank are no choice."""
    names = {"memory", "gpus", "walltime", *(requested.LAYOUT if job.size > 1 else ())}
    is_chosen = job.cpu > 1 or (job.size > 1 and "ranks" not in defaults)
    return {name for name in defaults if name in names or (name == "cpu" and is_chosen)}


def _without_fixed(written: list[Flag], kinds: Collection[str]) -> list[Flag]:
    """Leaves out the flags that give one of these kinds a value which is not the request's."""
    return [
        flag
        for flag in written
        if not (flag.replaces and flag.kind in kinds) or PLACEHOLDER.search(flag.value)
    ]


def _arguments(
    queue: BatchQueueOptions, overruled: Collection[str], values: Mapping[str, object]
) -> list[str]:
    written = queue.read_flags(queue.submit_args)
    kept = [
        flag
        for flag in _without_fixed(written, overruled)
        if _can_fill(" ".join(flag.words), values)
    ]
    words = queue.submit_args if kept == written else flags.words_in(kept)
    return [_filled(word, values) for word in words]


def _require_enough(
    job: Job, header: Header, asked: Collection[str], values: Mapping[str, object]
) -> None:
    last = {flag.kind: flag for flag in header.flags if flag.replaces and flag.kind in asked}
    for kind, flag in last.items():
        if flag.amount and flag.amount[1] < float(str(values.get(flag.amount[0], 0))):
            raise RefusedError(
                f"{kind}: {' '.join(flag.words)[:100]} would give the job less than it asks for. "
                f"Use {requested.OPTIONS[kind]} alone, and take that out of the request's "
                f"directives or the settings of the queue {job.queue}."
            )


def _require_gpu_type(job: Job, queue: BatchQueueOptions, header: Header) -> None:
    if not job.gpu_type:
        return
    if queue.places_gpu_type():
        texts = [" ".join(flag.words) for flag in header.flags if flag.kind != "partition"]
        is_asked = any(job.gpu_type in text for text in texts)
    else:
        last = [flag.value for flag in header.flags if flag.kind == "gpus"][-1:]
        is_asked = job.gpu_type in re.split("[:=,]", "".join(last))
    if not is_asked:
        raise RefusedError(
            f"gpu_type: no directive of the job would ask for {job.gpu_type}. Leave it out, or put "
            f"{{gpu_type}} in the directives or extra_directives of the queue {job.queue}."
        )


def _resources(job: Job, queue: BatchQueueOptions, allowed: re.Pattern[str]) -> list[str]:
    lines = []
    for name, value in sorted(job.resources.items()):
        template = allowed_resource(job, name, queue.resources)
        if PLACEHOLDER.search(template) and not value:
            raise RefusedError(f"resources.{name}: it is empty. Give a value, or leave it out.")
        lines.append(_filled(template, {"value": checked(f"resources.{name}", value, allowed)}))
    return lines


def _preemptible(job: Job, queue: BatchQueueOptions) -> list[str]:
    if not job.preemptible:
        return []
    if queue.preemptible is None:
        raise RefusedError(
            f"preemptible: the queue {job.queue} does not say how to ask for that. "
            "Leave it out, or set preemptible in the queue's settings."
        )
    return queue.preemptible


def _flags(queue: BatchQueueOptions, lines: Collection[str]) -> list[Flag]:
    return [flag for line in lines for flag in queue.flags_in(line)]


def _can_fill(template: str, values: Mapping[str, object]) -> bool:
    return all(n in values or n not in PLACEHOLDERS for n in PLACEHOLDER.findall(template))


def _filled(template: str, values: Mapping[str, object]) -> str:
    return PLACEHOLDER.sub(lambda match: str(values.get(match[1], match[0])), template)
