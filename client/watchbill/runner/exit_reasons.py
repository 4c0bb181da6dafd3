"""Builds the reason and message that say why a command ended."""

import contextlib
import signal
import sys
from typing import NamedTuple


class ExitReason(NamedTuple):
    reason: str
    message: str


STOPPED = ExitReason("stopped", "the command was stopped as asked")


def terminated(cause: str) -> ExitReason:
    return ExitReason("terminated", f"the command was stopped because {cause}")


def walltime_exceeded(walltime: float) -> ExitReason:
    return ExitReason(
        "walltime", f"the command reached its walltime of {walltime:g} s; ask for a longer one"
    )


def after_warning(ended: ExitReason) -> ExitReason:
    return ExitReason("walltime", f"{ended.message} after the warning that its time was nearly up")


def from_returncode(returncode: int, *, out_of_memory: bool, memory_limit_bytes: int) -> ExitReason:
    """Explains an exit that nobody asked for. A command that copes with an OOM kill may exit 0."""
    if out_of_memory and returncode != 0:
        limit = f", with a limit of {memory_limit_bytes / 2**20:.0f} MiB" * bool(memory_limit_bytes)
        return ExitReason(
            "out_of_memory", f"the command ran out of memory{limit}; ask for more memory"
        )
    if returncode < 0:
        return ExitReason("signaled", f"the command was ended by {signal_name(-returncode)}")
    return ExitReason("exited", f"the command exited with code {returncode}")


def setup_failed(line: str, code: int) -> ExitReason:
    return ExitReason(
        "setup_failed", f"{line} exited with code {code}, so the command was not run; see its log"
    )


def is_failure(reason: str, code: int) -> bool:
    return reason != STOPPED.reason and (reason, code) != ("exited", 0)


def exit_code(returncode: int) -> int:
    """Converts a return code, which is negative for a signal, to the exit status of a shell."""
    return returncode if returncode >= 0 else 128 - returncode


def announce(cause: str) -> None:
    # A full disk or a closed terminal must not keep the command from being stopped.
    with contextlib.suppress(OSError):
        # In one write, since a job's runners may share the file.
        sys.stderr.write(f"watchbill runner: the job ends because {cause}\n")
        sys.stderr.flush()


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
