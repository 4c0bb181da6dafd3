"""Runs a template's init and setup lines in the process that then becomes its command."""

import os
import shlex

from watchbill.runner.process.ipc import read_nowait
from watchbill.runner.v1 import runner_pb2 as pb

_STEP = "printf . >&9"
_OR_END = 'watchbill_status=$?; [ "$watchbill_status" = 0 ] || exit "$watchbill_status"'


def wrap(assignment: pb.Assignment, command: list[str]) -> list[str]:
    """Wraps the command in a shell that writes a byte to the pipe on stdin as each step begins."""
    if not (assignment.init or assignment.setup):
        return command
    # `module` and `source` are bash's, but a small image may lack it.
    shell = "/bin/bash" if os.access("/bin/bash", os.X_OK) else "/bin/sh"
    lines = [shlex.join([shell, "-c", line]) for line in assignment.init]
    lines += [shlex.join(["eval", line]) for line in assignment.setup]
    # The command is not passed as "$@", which a sourced script would take for its own arguments.
    script = [
        "exec 9>&0 </dev/null",
        *(f"{_STEP}; {line} 9>&-; {_OR_END}" for line in lines),
        f"{_STEP}; exec {shlex.join(command)} 9>&-",
    ]
    return [shell, "-c", "\n".join(script)]


class SetupScript:
    """Tracks which line of init or setup the shell has reached."""

    def __init__(self, assignment: pb.Assignment) -> None:
        self._lines = [
            f"line {number} of {name} ({line[:200]!r})"
            for name, lines in (("init", assignment.init), ("setup", assignment.setup))
            for number, line in enumerate(lines, 1)
        ]
        self.steps = 0 if self._lines else 1
        """How many have begun. The command is the last."""
        self.pipe: tuple[int, ...] = os.pipe() if self._lines else ()
        """The writing end stays open here, so that reading never meets an end."""
        if self.pipe:
            os.set_blocking(self.pipe[0], False)

    @property
    def is_over(self) -> bool:
        return self.steps > len(self._lines)

    @property
    def line(self) -> str:
        return self._lines[max(self.steps - 1, 0)]

    def poll(self) -> None:
        if self.pipe:
            self.steps += len(read_nowait(self.pipe[0], len(self._lines) + 1) or b"")

    def close(self) -> None:
        for end in self.pipe:
            os.close(end)
        self.pipe = ()
