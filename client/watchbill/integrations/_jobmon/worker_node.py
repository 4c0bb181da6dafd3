"""Tells Jobmon's worker, which is a node's command, about its node."""

import os
import resource
import signal
import time
from pathlib import Path

from jobmon.core.constants import TaskInstanceStatus

from watchbill.runner import exit_reasons
from watchbill.runner.process import cgroups

_SECONDS_FOR_OUR_OWN_TERM = 2


class WatchbillWorkerNode:
    """Implements Jobmon's ClusterWorkerNode. It never calls the service."""

    array_step_id = None

    def __init__(self) -> None:
        self.distributor_id = os.environ.get("WATCHBILL_NODE_ID")
        self._cgroups = cgroups.Cgroups("", cgroups.own_parents())
        self._earlier_oom_kills = self._cgroups.oom_kills()

    def get_exit_info(self, exit_code: int, error_msg: str) -> tuple[str, str]:
        code = exit_reasons.exit_code(exit_code)
        if code == 128 + signal.SIGTERM:
            # If the whole node is being stopped, as at its walltime, the service knows why.
            time.sleep(_SECONDS_FOR_OUR_OWN_TERM)
        limit = int(os.environ.get("WATCHBILL_MEMORY_BYTES") or 0)
        # With no limit, the cgroup may be shared, and the victim somebody else.
        may_be_victim = limit > 0 or code == 128 + signal.SIGKILL
        out_of_memory = may_be_victim and self._cgroups.oom_kills() > self._earlier_oom_kills
        ending = exit_reasons.from_returncode(
            exit_code, out_of_memory=out_of_memory, memory_limit_bytes=limit
        )
        message = f"On watchbill node {self.distributor_id}, {ending.message}."
        if error_msg:
            message += f"\nThe end of its standard error:\n{error_msg}"
        status = TaskInstanceStatus.RESOURCE_ERROR if out_of_memory else TaskInstanceStatus.ERROR
        return status, message

    def get_usage_stats(self) -> dict[str, float]:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return {"maxrss": usage.ru_maxrss * 1024, "cpu": usage.ru_utime + usage.ru_stime}

    def initialize_logfile(self, log_type: str, log_dir: str | None, name: str) -> str:
        """Returns the path for a task's output. With no folder, that is the node's log."""
        if not log_dir:
            return f"/dev/{log_type}"
        Path(log_dir).mkdir(parents=True, exist_ok=True)
        letter = {"stdout": "o", "stderr": "e"}[log_type]
        return str(Path(log_dir, f"{name}.{letter}{self.distributor_id}"))
