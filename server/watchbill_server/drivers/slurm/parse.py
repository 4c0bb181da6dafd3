"""Reads what Slurm's commands print. Nothing here does I/O."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from watchbill_server.drivers import (
    DriverError,
    Handle,
    Host,
    JobState,
    Observation,
    QueueLimits,
    Rendering,
    Wait,
)
from watchbill_server.reasons import NodeReason

# With no width, a field is never cut short.
JOB_FORMAT = (
    "--Format=JobID:|,State:|,Reason:|,exit_code:|,StartTime:|,EndTime:|,PreemptTime:|,"
    "Comment:|,Name:"
)
UNIX_TIMES = {"SLURM_TIME_FORMAT": "%s"}
HOST_FORMAT = (
    "--Format=NodeList:|,Partition:|,Available:|,StateLong:|,CPUsState:|,Memory:|,AllocMem:|,"
    "Gres:|,GresUsed:"
)
PARTITION_FORMAT = "--Format=Partition:|,Time:|,Size:"

REVOKED = "REVOKED"
_QUEUED = {
    *("PENDING", "CONFIGURING", "RESV_DEL_HOLD", "EXPEDITING"),
    *("REQUEUE_FED", "REQUEUE_HOLD", "REQUEUED"),
}
_RUNNING = {"RUNNING", "COMPLETING", "RESIZING", "SIGNALING", "STAGE_OUT"}
_ENDINGS = {
    "COMPLETED": "",
    "FAILED": "",
    "CANCELLED": NodeReason.CANCELLED,
    "TIMEOUT": NodeReason.WALLTIME,
    "DEADLINE": NodeReason.WALLTIME,
    "OUT_OF_MEMORY": NodeReason.OUT_OF_MEMORY,
    "PREEMPTED": NodeReason.PREEMPTED,
    "NODE_FAIL": NodeReason.HOST_FAILED,
    "BOOT_FAIL": NodeReason.HOST_FAILED,
}
_WAITS = {
    Wait.RESOURCES: "Resources|Priority",
    Wait.QUOTA: "Assoc|QOS|Max",
    Wait.HOLD: "JobHeld|BeginTime|Dependency|Partition|Reservation|ReqNodeNotAvail",
}
# A suffix marks a host that is in trouble, apart from those for saving power and for planning.
_TAKES_JOBS = re.compile(r"(idle|mixed|allocated|completing|planned|power\w+)[+~#!%-]?")
_GPUS = re.compile(r"(?:^|,)gpu:(?:[^:,]+:)*(\d+)(?=,|$)")

_TYPED_GPUS = re.compile(r"(?:^|,)gpu:([^:,]+):(?:[^:,]+:)*(\d+)(?=,|$)")


class JobRow(NamedTuple):
    job_id: str
    state: str
    reason: str
    wait_status: str
    start_time: str
    end_time: str
    preempt_time: str
    comment: str
    name: str


def submitted(tag: str, stdout: str) -> Handle | None:
    """Parses sbatch's output. A cluster's name goes in the detail: runners know only the id."""
    ids = re.findall(r"(?m)^(?:Submitted batch job )?(\d+)(?:;([\w.-]+))?\s*$", stdout)
    return Handle(tag, *ids[0]) if len(ids) == 1 else None


def job_rows(stdout: str) -> list[JobRow]:
    """Parses squeue. A job that is spread over several lines, or lacks fields, keeps its row."""
    width, body = len(JobRow._fields), _body("squeue", stdout, "JOBID")
    records = re.split(r"(?m)^(?=\d[^|\s]*\|)", body)[1:]
    split = ([field.strip() for field in record.split("|", width - 1)] for record in records)
    return [JobRow(*fields, *[""] * (width - len(fields))) for fields in split]


def without_copies(rows: Sequence[JobRow]) -> list[JobRow]:
    """Of a job's rows in a federation's clusters, keeps the one that says most of it is alive."""
    ranked = sorted(rows, key=lambda r: (r.state != REVOKED, not has_ended(r), r.state in _RUNNING))
    return list({row.job_id: row for row in ranked}.values())


def tested_partition(said: str) -> str | None:
    """Finds the partition that `sbatch --test-only` would run the job in."""
    return match[1] if (match := re.search(r" to start at .* in partition (\S+)", said)) else None


def enforces_partition_limits(config: str) -> bool:
    return bool(re.search(r"(?m)^EnforcePartLimits\s*= (ALL|ANY|YES)", config))


def lifting_qos(stdout: str) -> set[str]:
    """Parses sacctmgr's Name|Flags into those that may exceed a partition's time limit."""
    return set(re.findall(r"(?m)^([^|\n]+)\|.*\bPartitionTimeLimit\b", stdout))


def default_qos(stdout: str) -> set[str]:
    """Parses sacctmgr's DefaultQOS|QOS into what a job that names none may get."""
    pairs = re.findall(r"(?m)^(.*)\|(.*)$", stdout)
    return {default or ("normal" if "," in allowed else allowed) for default, allowed in pairs}


def named_qos(rendering: Rendering) -> str:
    """Finds the QoS that counts: the last, where the command line follows the directives."""
    directives = re.findall(r"(?m)^#SBATCH.*", rendering.script)
    names = re.findall(r" (?:--qos[= ]|-q ?)(\S+)", " ".join([*directives, *rendering.command]))
    return names[-1].strip("\"'").lower() if names else ""


def has_ended(row: JobRow) -> bool:
    return row.state in _ENDINGS


def observation(handle: Handle, row: JobRow) -> Observation:
    why = "" if row.reason == "None" else row.reason
    if row.state in _QUEUED:
        message = why if row.state == "PENDING" else row.state
        wait = next((wait for wait, reasons in _WAITS.items() if re.match(reasons, why)), None)
        return Observation(
            handle,
            JobState.QUEUED,
            message,
            waits_for=wait or Wait.UNKNOWN,
            estimated_start_at=_number(row.start_time) or None,
        )
    # A job that ends within its GraceTime shows as COMPLETED or FAILED.
    preempted = NodeReason.PREEMPTED if _number(row.preempt_time) else ""
    if row.state in _RUNNING:
        # In the other states, EndTime is no time limit.
        ends_at = _number(row.end_time) if row.state == "RUNNING" and not preempted else 0
        return Observation(handle, JobState.RUNNING, reason=preempted, ends_at=ends_at or None)
    if row.state not in _ENDINGS:
        return Observation(handle, JobState.UNKNOWN, row.state or "unreadable")
    message = f"{row.state} ({why})" if why else row.state
    reason = NodeReason.OUT_OF_MEMORY if why == "OutOfMemory" else _ENDINGS[row.state] or preempted
    # Where Slurm ended the job, the status is its own code and not the runner's.
    exit_code = None if reason or why == "JobLaunchFailure" else _exit_code(row.wait_status)
    return Observation(handle, JobState.ENDED, message, reason, exit_code)


def hosts(stdout: str, partitions: Mapping[str, str]) -> list[Host]:
    """Parses sinfo's line for each host and partition. `partitions` has each queue's partition.

    If sinfo does not give the use of a host's GPUs, none is free while the host has any job.
    """
    lines: dict[str, list[list[str]]] = {}
    for fields in _table("sinfo", stdout, "NODELIST", 9):
        if _queues_of(fields[1], partitions) and fields[4].count("/") == 3:
            lines.setdefault(fields[0], []).append(fields)
    return [_host(own, partitions) for own in lines.values()]


def limits(stdout: str, partitions: Mapping[str, str]) -> dict[str, QueueLimits]:
    found: dict[str, list[QueueLimits]] = {}
    for partition, time, size in _table("sinfo", stdout, "PARTITION", 3):
        most = size.rpartition("-")[2]
        for queue in _queues_of(partition, partitions):
            own = QueueLimits(
                max_walltime=_seconds(time),
                max_hosts=int(most) if most.isdecimal() else None,
            )
            found.setdefault(queue, []).append(own)
    return {queue: _widest(each) for queue, each in found.items()}


def _widest(limits: list[QueueLimits]) -> QueueLimits:
    """A job that names several partitions needs to fit only one."""
    times, hosts = [one.max_walltime or 0 for one in limits], [one.max_hosts or 0 for one in limits]
    return QueueLimits(max(times) if all(times) else None, max(hosts) if all(hosts) else None)


def _host(lines: list[list[str]], partitions: Mapping[str, str]) -> Host:
    name, _, _, state, cpus, memory, memory_used, gres, gres_used = lines[0]
    counts = cpus.split("/")
    idle, total = _number(counts[1]), _number(counts[3])
    is_up = any(line[2] == "up" for line in lines)
    available = is_up and bool(_TAKES_JOBS.fullmatch(state))
    gpus, used = _gpus(gres) or 0, _gpus(gres_used)
    is_empty = idle == total
    free_gpus = max(gpus - used, 0) if used is not None else gpus * is_empty
    megabytes = _number(memory)
    free_memory = megabytes - int(memory_used) if memory_used.isdecimal() else megabytes * is_empty
    return Host(
        name=name,
        queues=tuple(sorted({q for line in lines for q in _queues_of(line[1], partitions)})),
        total_cpu=total,
        free_cpu=idle * available,
        # A site that does not schedule memory leaves it at the default of 1 MB.
        total_memory_bytes=megabytes * 2**20 if megabytes > 1 else 0,
        free_memory_bytes=max(free_memory, 0) * 2**20 * available if megabytes > 1 else 0,
        total_gpus=gpus,
        free_gpus=free_gpus * available,
        gpu_types=_gpu_types(gres),
        available=available,
        scheduler_state=state if is_up else f"{state} (partition {lines[0][2]})",
    )


def _body(program: str, stdout: str, heading: str) -> str:
    """Returns the lines under a heading. Raises if that, or the last line end, is missing."""
    before, found, rest = stdout.partition(f"{heading}|")
    if not found or not stdout.endswith("\n"):
        raise DriverError(f"{program} did not print its whole list: {before.strip()[:200]!r}")
    return rest.partition("\n")[2]


def _table(program: str, stdout: str, heading: str, width: int) -> Iterator[list[str]]:
    """Splits a listing into fields, and leaves out a line that has too few."""
    for line in _body(program, stdout, heading).split("\n"):
        fields = [field.strip() for field in line.split("|", width - 1)]
        if len(fields) == width:
            yield fields


def _queues_of(partition: str, partitions: Mapping[str, str]) -> list[str]:
    names = {partition.removesuffix("*"), ""} if partition.endswith("*") else {partition}
    return [queue for queue, own in partitions.items() if names & set(own.split(","))]


def _gpus(gres: str) -> int | None:
    counts = _GPUS.findall(re.sub(r"\([^)]*\)", "", gres))
    return sum(map(int, counts)) if counts else None


def _gpu_types(gres: str) -> dict[str, int] | None:
    """Counts a host's GPUs by type. None if it has some, and Slurm knows no type for any."""
    types: Counter[str] = Counter()
    for name, count in _TYPED_GPUS.findall(re.sub(r"\([^)]*\)", "", gres)):
        types[name] += int(count)
    return dict(types) if types or not _gpus(gres) else None


def _number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def _seconds(clock: str) -> int | None:
    """Parses [DAYS-][HOURS:]MINUTES:SECONDS. Anything else, such as "infinite", is no limit."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", clock)):
        return None
    days, hours, minutes, seconds = map(int, match.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds or None


def _exit_code(wait_status: str) -> int | None:
    """Parses a raw wait status, or the CODE:SIGNAL that Slurm prints from 23.02."""
    if match := re.fullmatch(r"(\d+):(\d+)", wait_status):
        code, signal = map(int, match.groups())
        return 128 + signal if signal else code
    if not wait_status.isdecimal() or (status := int(wait_status)) >= 2**16:
        return None
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
