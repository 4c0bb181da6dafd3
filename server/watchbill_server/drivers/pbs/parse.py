"""Reads what the commands of PBS and Torque print. Nothing here does I/O."""

import calendar
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass

from watchbill_server.drivers import DriverError, Handle, JobState, Observation, Wait
from watchbill_server.drivers.batch.scripts import tag_in
from watchbill_server.reasons import NodeReason

Fields = Mapping[str, str]

JOB_ID = re.compile(r"\d+(?:\.[\w.-]+)?", re.ASCII)
IN_UTC = {"TZ": "UTC"}
"""qstat prints local times, with no zone."""

_WAITS = {
    Wait.HOLD: "Can Never Run|Queue not started|[Dd]edicated|[Pp]rime",
    Wait.QUOTA: "limit",
    Wait.RESOURCES: "Insufficient amount|Not enough|No available resources|top job|Draining",
}
_CLOCK_SLACK = 3
"""Seconds by which a job's script may start after the scheduler's clock for it."""
_SCALES: dict[str, int] = {
    unit: 1024**power for power, unit in enumerate(("", "k", "m", "g", "t", "p"))
}


@dataclass(frozen=True)
class JobRecord:
    job_id: str
    fields: Fields
    scripts: frozenset[str]
    """The names, less `.sh`, of the scripts whose paths are anywhere in it."""

    @property
    def named_tag(self) -> str:
        return tag_in(self.fields.get("Job_Name", ""))

    @property
    def has_ended(self) -> bool:
        return self.fields.get("job_state") in ("C", "F")

    def has_tag(self, tag: str) -> bool:
        """Anyone can copy a name. Once a job is known, it may lose its name or its script's."""
        return tag == self.named_tag or tag in self.scripts


def driver_for(version: str) -> str:
    """Names the driver for what `qstat --version` said. Empty if that is not clear."""
    if re.search(r"(?m)^pbs_version = ", version):
        return "pbs"
    return "torque" if re.search(r"(?m)^[Vv]ersion: \d", version) else ""


def submitted(tag: str, stdout: str) -> Handle | None:
    ids = [line for line in map(str.strip, stdout.splitlines()) if JOB_ID.fullmatch(line)]
    return Handle(tag, ids[0]) if len(ids) == 1 else None


def number_of(job_id: str) -> str:
    """Tables cut a job's id short after its number."""
    return job_id.partition(".")[0]


def states(stdout: str) -> dict[str, str]:
    """Parses `qstat -u` into the state of each live job, by its number. Arrays are not ours."""
    if stdout and not (stdout.endswith("\n") and "\n-----" in stdout):
        raise _cut_short("qstat", stdout)
    rows = re.findall(r"(?m)^(\d+)[. *].* (\S+) +\S+ *$", stdout)
    return {number: state for number, state in rows if state != "C"}


def records(program: str, stdout: str) -> dict[str, Fields]:
    """Parses pbsnodes, or `qstat -f` for queues or servers, into fields by name."""
    return {name: _fields(text) for name, text in _split(program, stdout, r"(?:\w+: )?")}


def job_records(stdout: str) -> dict[str, JobRecord]:
    """Parses `qstat -f` into jobs by their numbers."""
    return {
        number_of(job_id): JobRecord(
            job_id, _fields(text), frozenset(re.findall(r"/([a-z0-9-]+)\.sh\b", text))
        )
        for job_id, text in _split("qstat", stdout, "Job Id: ")
    }


def unknown_jobs(stderr: str) -> set[str]:
    """Finds the numbers of the jobs that the server says it does not have."""
    return set(re.findall(r"Unknown Job Id(?: Error)? (\d+)", stderr))


def jobs_in_history(stderr: str) -> list[str]:
    return re.findall(r"(\d\S*) Job has finished", stderr)


def observation(handle: Handle, state: str, fields: Fields) -> Observation:
    if state in ("Q", "H", "W", "T"):
        why = fields.get("comment", "")[:500]
        wait = next((wait for wait, words in _WAITS.items() if re.search(words, why)), Wait.UNKNOWN)
        return Observation(
            handle,
            JobState.QUEUED,
            f"{state}: {why}" if why else state,
            waits_for=Wait.HOLD if state in ("H", "W") else wait,
            estimated_start_at=_unix_time(fields.get("estimated.start_time", "")),
        )
    if state in ("R", "E"):
        started, walltime = _started(fields), seconds(fields.get("Resource_List.walltime", ""))
        ends_at = started + walltime if started and walltime else None
        return Observation(handle, JobState.RUNNING, ends_at=ends_at)
    return Observation(handle, JobState.UNKNOWN, state or "unreadable")


def ending(
    handle: Handle, fields: Fields, notes: str, statuses: Mapping[int, str], *, never_ran: bool
) -> Observation:
    """Decides how a job ended, from its script's notes and its record. Either may be empty.

    `statuses` has the reason for each of the scheduler's own exit statuses. `never_ran` says that
    the job's folder has its ticket and no output.
    """
    noted = {name: int(value) for name, value in re.findall(r"(?m)^(\w+)=(\d+)$", notes)}
    text = fields.get("Exit_status", fields.get("exit_status", ""))
    status = int(text) if re.fullmatch(r"-?\d+", text) else None
    said = f"exit status {status}" if status and not 0 < status < 256 else ""
    if status is not None and status < 0:
        reason = statuses.get(status, "")
    elif "terminated by Scheduler@" in fields.get("comment", ""):
        reason = NodeReason.PREEMPTED
    elif "signalled" in noted:
        is_over = (
            status is None and 0 < noted.get("walltime", 0) <= noted["signalled"] + _CLOCK_SLACK
        )
        reason = NodeReason.WALLTIME if is_over else NodeReason.CANCELLED
    elif "status" in noted or (status is not None and status < 256):
        return Observation(handle, JobState.ENDED, said, exit_code=noted.get("status", status))
    else:
        # From 256 the status is a signal. Only qdel takes a waiting job away.
        reason = NodeReason.CANCELLED if status or never_ran else ""
    return Observation(handle, JobState.ENDED, said, reason)


def seconds(clock: str) -> float:
    """Parses [[[DAYS:]HOURS:]MINUTES:]SECONDS. Anything else gives 0."""
    if not re.fullmatch(r"(\d{1,12}:){0,3}\d{1,12}(\.\d+)?", clock):
        return 0
    parts = zip(reversed(clock.split(":")), (1, 60, 3600, 86400), strict=False)
    return sum(float(part) * scale for part, scale in parts)


def amount(text: str) -> int:
    """Parses a count, or a size into bytes. Anything else gives 0."""
    if not (match := re.fullmatch(r"(\d{1,20})([kmgtp]?)([bw]?)", text.lower())):
        return 0
    return int(match[1]) * _SCALES[match[2]] * (8 if match[3] == "w" else 1)


def _started(fields: Fields) -> float | None:
    return _unix_time(fields.get("stime", fields.get("start_time", "")))


def _unix_time(text: str) -> float | None:
    try:
        return calendar.timegm(time.strptime(text, "%a %b %d %H:%M:%S %Y"))
    except ValueError:
        return None


def _split(program: str, stdout: str, heading: str) -> list[tuple[str, str]]:
    """Gives each record's name and text, with long lines joined. Each ends with an empty line."""
    if stdout.strip() and not stdout.endswith("\n\n"):
        raise _cut_short(program, stdout)
    parts = re.split(rf"(?:\A|\n\n){heading}(\S+)\n(?= )", stdout.replace("\n\t", ""))
    return list(zip(parts[1::2], parts[2::2], strict=True))


def _fields(text: str) -> dict[str, str]:
    """The first of a name counts, since a variable's value may look like further fields."""
    pairs = re.findall(r"(?m)^ +([\w.-]+) = (.*)$", text)
    return {name: value.strip() for name, value in reversed(pairs)}


def _cut_short(program: str, stdout: str) -> DriverError:
    return DriverError(f"{program} did not print its whole list: {stdout.strip()[:200]!r}")
