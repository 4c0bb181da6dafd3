"""Finds how a job ended from what slurmstepd wrote to its output, once Slurm has forgotten it.

Slurm forgets a job after MinJobAge, 5 minutes by default. If a directive names another output file,
or the folder's path has a backslash, there is nothing to read, and the reason is `job_ended`.
"""

import re

from watchbill_server.drivers import Handle, JobState, Observation
from watchbill_server.reasons import NodeReason

SEARCHED_BYTES = 2**20
"""Each runner of a set prints a line after slurmstepd's."""

_CAUSES = {
    "TIME LIMIT": NodeReason.WALLTIME,
    "PREEMPTION": NodeReason.PREEMPTED,
    "NODE FAILURE": NodeReason.HOST_FAILED,
}


def never_ran(handle: Handle) -> Observation:
    """Explains a job that has its ticket in this folder, and no output: as a rule, a scancel."""
    return Observation(handle, JobState.ENDED, "it left the queue unstarted", NodeReason.CANCELLED)


def ending(handle: Handle, log: str) -> Observation:
    job = re.escape(handle.job_id)
    if not (match := re.search(rf"\*\*\* JOB {job} ON \S+ (CANCELLED AT .*?) \*\*\*", log)):
        return Observation(handle, JobState.ENDED)
    reasons = (reason for cause, reason in _CAUSES.items() if cause in match[1])
    return Observation(handle, JobState.ENDED, match[1], next(reasons, NodeReason.CANCELLED))
