"""What reaches the service's log."""

import subprocess
import sys

PROGRAM = """
import logging
from grpc._cython import cygrpc
from watchbill_server.telemetry.log_format import log_to_stderr

log_to_stderr(as_json=False)
for error in (cygrpc.ExecuteBatchError("the caller left"), ValueError("a bug")):
    cygrpc._LOGGER.error("raised by servicer method", exc_info=error)
"""


def test_a_caller_who_leaves_at_the_last_moment_is_no_error():
    run = subprocess.run(
        [sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True
    )
    assert "a bug" in run.stderr and "the caller left" not in run.stderr
