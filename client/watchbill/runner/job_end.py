"""Keeps the time at which the scheduler ends this job, by the monotonic clock."""

import math
import time
from collections.abc import Mapping

VARIABLE = "WATCHBILL_DEADLINE"
"""In Unix seconds. A job's script may set it for the runner, which sets it for the command."""


class JobEnd:
    def __init__(self, job_env: Mapping[str, str]) -> None:
        self.at = math.inf
        if (given := job_env.get(VARIABLE, "")).isdecimal():
            self.set_time_left(int(given) - time.time())

    def set_time_left(self, seconds: float) -> None:
        self.at = time.monotonic() + seconds


def as_variables(deadline: float) -> dict[str, str]:
    """Returns the command's variable for a deadline by the monotonic clock, if there is one."""
    if deadline == math.inf:
        return {}
    return {VARIABLE: str(round(time.time() + deadline - time.monotonic()))}
