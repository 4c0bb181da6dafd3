"""Converts YARN's applications and masters' listings to observations. Nothing here does I/O.

A job's id is APPLICATION.NUMBER. A job that only waits for a master has no number: it is in no
master, and the service submits it anew once there is one.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from watchbill_server.drivers import NEVER_STARTED, Handle, JobState, Observation
from watchbill_server.drivers.yarn.launch import OUT_OF_TIME
from watchbill_server.drivers.yarn.parse import RUNNING, WAITING, Application, without_stamps
from watchbill_server.reasons import NodeReason

_JOB_ID = re.compile(r"(application_\d+_\d+)(?:\.(\d{1,10}))?", re.ASCII)
_LONGEST_REASON = 400
_LAST_LINES = 5
# From Hadoop's ContainerExitStatus.
_REASONS = {
    -100: NodeReason.HOST_FAILED,
    -101: NodeReason.HOST_FAILED,
    -102: NodeReason.PREEMPTED,
    -103: NodeReason.OUT_OF_MEMORY,
    -104: NodeReason.OUT_OF_MEMORY,
    -105: NodeReason.CANCELLED,
    -106: NodeReason.CANCELLED,
    -107: NodeReason.HOST_FAILED,  # With a live master, only a stopping NodeManager gives this.
    -108: NodeReason.PREEMPTED,
    OUT_OF_TIME: NodeReason.WALLTIME,
}
_APPLICATION_REASONS = {"KILLED": NodeReason.CANCELLED, "FAILED": NodeReason.MASTER_FAILED}
_STDERR = re.compile(r"Last \d+ bytes of stderr ?:\n(.*?)(?:\nContainer exited with|\Z)", re.DOTALL)


def parts_of(handle: Handle) -> tuple[str, int]:
    """Splits a job's id into its application (empty if malformed) and its number (or 0)."""
    match = _JOB_ID.fullmatch(handle.job_id)
    return (match[1], int(match[2] or 0)) if match else ("", 0)


def of_ended_application(handle: Handle, application: Application) -> Observation:
    message = summary(application)
    if reason := _APPLICATION_REASONS.get(application.state):
        output = stderr_in(application.diagnostics)
        return Observation(handle, JobState.ENDED, message, reason, output=output)
    was_in_master = parts_of(handle)[1] > 0
    return Observation(handle, JobState.ENDED, message, "" if was_in_master else NEVER_STARTED)


def of_waiting_job(handle: Handle, application: Application) -> Observation:
    if application.state == RUNNING:
        return Observation(handle, JobState.ENDED, reason=NEVER_STARTED)
    if application.state in WAITING:
        return Observation(handle, JobState.QUEUED, f"its master waits: {summary(application)}")
    return Observation(handle, JobState.UNKNOWN, application.state)


def of_listing(
    application: str, listing: Sequence[Mapping[str, Any]], known: Mapping[int, Handle]
) -> Iterator[Observation]:
    """Converts a master's listing. Jobs from an earlier attempt have a number and no tag."""
    for fields in listing:
        number = fields["number"]
        if fields["tag"]:
            yield _of_job(Handle(fields["tag"], f"{application}.{number}"), fields)
        elif number in known:
            yield _of_job(known[number], fields)
    for number in known.keys() - {fields["number"] for fields in listing}:
        message = "Its master was restarted, and found no container of it."
        yield Observation(known[number], JobState.ENDED, message, NEVER_STARTED)


def summary(application: Application) -> str:
    message = f"{application.id} is {application.state}. {application.diagnostics}"
    return " ".join(message.split())[:_LONGEST_REASON]


def why_failed(application: Application) -> str:
    """The master's last lines, without the frames of a stack trace, or else YARN's message."""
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
