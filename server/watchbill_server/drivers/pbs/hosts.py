"""Makes hosts and limits from the records of pbsnodes and qstat. Nothing here does I/O."""

import re

from watchbill_server.drivers import Host, QueueLimits
from watchbill_server.drivers.pbs.parse import Fields, amount, seconds

_TAKES_NO_JOBS = re.compile("down|offline|unknown|unresolvable|stale|maintenance", re.IGNORECASE)
_IS_TAKEN = re.compile("exclusive|busy|reserve")


def of_pbs(name: str, fields: Fields, queues: tuple[str, ...]) -> Host:
    names = ("ncpus", "mem", "ngpus")
    totals = [amount(fields.get(f"resources_available.{one}", "")) for one in names]
    used = [amount(fields.get(f"resources_assigned.{one}", "")) for one in names]
    return _host(name, fields, queues, totals, used)


def of_torque(name: str, fields: Fields, queues: tuple[str, ...]) -> Host:
    """Torque reserves no memory, and does not say which GPUs are in use."""
    status = dict(re.findall(r"(\w+mem)=(\w+)", fields.get("status", "")))
    memory, gpus = amount(status.get("physmem", "")), amount(fields.get("gpus", ""))
    in_use = amount(status.get("totmem", "")) - amount(status.get("availmem", ""))
    # Such as 0-2,5/12.server,3/13.server.
    slots = re.findall(r"(?:^|,) ?(\d+)(?:-(\d+))?(?=[,/])", fields.get("jobs", ""))
    cpus = sum(int(last or first) - int(first) + 1 for first, last in slots)
    totals = [amount(fields.get("np", "")), memory, gpus]
    return _host(name, fields, queues, totals, [cpus, max(in_use, 0), gpus if cpus else 0])


def limits(queue: Fields) -> QueueLimits:
    return QueueLimits(
        max_walltime=seconds(queue.get("resources_max.walltime", "")) or None,
        max_hosts=amount(queue.get("resources_max.nodect", "")) or None,
    )


def _host(
    name: str, fields: Fields, queues: tuple[str, ...], totals: list[int], used: list[int]
) -> Host:
    """The amounts are CPUs, memory and GPUs."""
    state = fields.get("state", "")
    available = not _TAKES_NO_JOBS.search(state)
    is_open = available and not _IS_TAKEN.search(state)
    free = [max(total - taken, 0) * is_open for total, taken in zip(totals, used, strict=True)]
    return Host(
        name=name,
        queues=queues,
        total_cpu=totals[0],
        free_cpu=free[0],
        total_memory_bytes=totals[1],
        free_memory_bytes=free[1],
        total_gpus=totals[2],
        free_gpus=free[2],
        available=available,
        scheduler_state=state,
    )
