"""Repeats the health check of `watchbill run`."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import AsyncIterator, Mapping
from subprocess import DEVNULL

from watchbill._shared.addresses import Address
from watchbill.runner import readiness
from watchbill.runner.health import command_failure
from watchbill.v1.app_pb2 import HealthCheck


async def changes(
    health: HealthCheck, address: Address, env: Mapping[str, str]
) -> AsyncIterator[str | None]:
    """Yields the failure each time that the command becomes unhealthy, and None as it recovers."""
    every, timeout = (span.ToNanoseconds() / 1e9 for span in (health.every, health.timeout))
    failures, began = 0, time.monotonic()
    while True:
        await asyncio.sleep(began + every - time.monotonic())
        began = time.monotonic()
        if health.check.startswith("exec:"):
            failure = await _run(health.check.removeprefix("exec:"), env, timeout)
        else:
            failure = await asyncio.to_thread(readiness.probe, health.check, address, timeout)
        was_unhealthy = failures >= health.unlist_after
        failures = failures + 1 if failure else 0
        if was_unhealthy != (failures >= health.unlist_after):
            yield failure


async def _run(line: str, env: Mapping[str, str], timeout: float) -> str | None:
    try:
        shell = await asyncio.create_subprocess_shell(
            line, DEVNULL, DEVNULL, DEVNULL, env=env, start_new_session=True
        )
    except OSError as error:
        return f"its command could not be started: {error.strerror}"
    try:
        return command_failure(await asyncio.wait_for(shell.wait(), timeout), b"")
    except asyncio.TimeoutError:
        return f"its command did not end within {timeout:g} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        await shell.wait()
        # `run` is a subreaper, so what the shell left behind is ours to reap.
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-shell.pid, 0)
