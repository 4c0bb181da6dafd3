"""What an application and its master's answer mean for jobs. Nothing here does I/O.

A job's id is APPLICATION.NUMBER. A job that only waits for a master has no number: it is in no
master, and the service submits it anew once there is one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from watchbill_server.drivers.interface import NEVER_STARTED, Handle, JobState, Observation
from watchbill_server.drivers.yarn.launch import OUT_OF_TIME
from watchbill_server.drivers.yarn.parse import RUNNING, WAITING, Application, without_stamps

_JOB_ID = re.compile(r"(application_\d+_\d+)(?:\.(\d{1,10}))?", re.ASCII)
_LONGEST_REASON = 400
_LAST_LINES = 5
# From Hadoop's ContainerExitStatus.
_REASONS = {
    -100: "host_failed",
    -101: "host_failed",
    -102: "preempted",
    -103: "out_of_memory",
    -104: "out_of_memory",
    -105: "cancelled",
    -106: "cancelled",
    -107: "host_failed",  # While the master lives, only a NodeManager that stops gives this.
    -108: "preempted",
    OUT_OF_TIME: "walltime",
}
_APPLICATION_REASONS = {"KILLED": "cancelled", "FAILED": "master_failed"}
_STDERR = re.compile(r"Last \d+ bytes of stderr ?:\n(.*?)(?:\nContainer exited with|\Z)", re.DOTALL)


def parts_of(handle: Handle) -> tuple[str, int]:
    """Its application, which is empty for an id that is not ours, and its number or 0."""
    match = _JOB_ID.fullmatch(handle.job_id)
    return (match[1], int(match[2] or 0)) if match else ("", 0)


def of_ended_application(handle: Handle, application: Application) -> Observation:
    words = summary(application)
    if reason := _APPLICATION_REASONS.get(application.state):
        output = stderr_in(application.diagnostics)
        return Observation(handle, JobState.ENDED, words, reason, output=output)
    reason = "" if parts_of(handle)[1] else NEVER_STARTED
    return Observation(handle, JobState.ENDED, words, reason)


def of_waiting_job(handle: Handle, application: Application) -> Observation:
    if application.state == RUNNING:
        return Observation(handle, JobState.ENDED, reason=NEVER_STARTED)
    if application.state in WAITING:
        return Observation(handle, JobState.QUEUED, f"its master waits: {summary(application)}")
    return Observation(handle, JobState.UNKNOWN, application.state)


def of_listing(
    application: str, listing: Sequence[Mapping[str, Any]], known: Mapping[int, Handle]
) -> Iterator[Observation]:
    """A master knows the jobs that it has inherited only by their numbers."""
    for fields in listing:
        number = fields["number"]
        if fields["tag"]:
            yield _of_job(Handle(fields["tag"], f"{application}.{number}"), fields)
        elif number in known:
            yield _of_job(known[number], fields)
    for number in known.keys() - {fields["number"] for fields in listing}:
        words = "Its master was restarted, and found no container of it."
        yield Observation(known[number], JobState.ENDED, words, NEVER_STARTED)


def summary(application: Application) -> str:
    words = f"{application.id} is {application.state}. {application.diagnostics}"
    return " ".join(words.split())[:_LONGEST_REASON]


def why_failed(application: Application) -> str:
    """The master's last lines, without the frames of a stack trace, or else YARN's words."""
    lines = [line for line in stderr_in(application.diagnostics).splitlines() if line[:1].strip()]
    return "\n".join(lines[-_LAST_LINES:])[-2 * _LONGEST_REASON :] or summary(application)


def stderr_in(diagnostics: str) -> str:
    match = _STDERR.search(diagnostics)
    return match[1].strip() if match else ""


def _of_job(handle: Handle, fields: Mapping[str, Any]) -> Observation:
    state = JobState[fields["state"]]
    if state is JobState.QUEUED:
        count = fields["containers"]
        wanted = "a container" if count == 1 else f"{count} containers at once"
        return Observation(handle, state, f"YARN has not yet granted {wanted}")
    if state is JobState.RUNNING:
        return Observation(handle, state)
    status, diagnostics = fields["exitStatus"], without_stamps(fields["diagnostics"])
    return Observation(
        handle,
        state,
        diagnostics.partition("\n")[0][:_LONGEST_REASON] if status < 0 else f"exit status {status}",
        _REASONS.get(status, ""),
        exit_code=status if status >= 0 and status != OUT_OF_TIME else None,
        output=stderr_in(diagnostics),
    )
