"""Notices a frozen runner sooner than gRPC's keepalive, which is set for every kind of caller."""

import asyncio
from collections.abc import Callable

from watchbill_server.errors import Reason, ServiceError
from watchbill_server.runners.stream import PAST_THE_LOG, RunnerStream
from watchbill_server.util.tasks import first_of

_INTERVAL = 4.0
"""Seconds between probes of a runner."""
_TIMEOUT = 8.0
_MOST_A_SECOND = 250


def interval(runners: int, *, is_supervisor: bool) -> float:
    """Returns the seconds between probes. With thousands of runners, workers' are longer."""
    return _INTERVAL if is_supervisor else max(_INTERVAL, runners / _MOST_A_SECOND)


async def until_unanswered(stream: RunnerStream, pause: Callable[[], float]) -> None:
    """Raises once the runner has missed a probe, which ends its stream."""
    while True:
        await asyncio.sleep(pause())
        # A runner that is too old for usage answers an empty read of the log.
        probe = stream.read_usage() if stream.has_usage else stream.read_log(PAST_THE_LOG, wait=0)
        await first_of(probe, _time_out())


async def _time_out() -> None:
    await asyncio.sleep(_TIMEOUT)
    raise ServiceError(Reason.RUNNER_UNREACHABLE, "The runner missed a probe. Open a new stream.")
