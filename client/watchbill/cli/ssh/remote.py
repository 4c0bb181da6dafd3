"""Runs watchbill on the login host, and reads what `watchbill remote-end` says there."""

import json
import shlex
import subprocess
from dataclasses import dataclass
from typing import Any

import click

import watchbill
from watchbill.cli.ssh.master import SSH_FAILED, Destination, Master

PROTOCOL = "1"
"""Changes only if the two ends could no longer understand each other."""
MARK = "watchbill-remote-end: "
"""Comes before each answer, since a shell's start-up files may print too."""
SILENCE_LIMIT = 60.0
"""Seconds after which the remote end of a forward takes the laptop to be gone."""

_NOT_FOUND = 127
_MISUSE = 2


def answer_in(line: str) -> dict[str, Any] | None:
    _, is_answer, text = line.partition(MARK)
    return json.loads(text) if is_answer else None


@dataclass(frozen=True)
class Remote:
    master: Master
    destination: Destination
    command: str
    """Shell text, to which the arguments are added."""

    def start(self, *arguments: str, **options: Any) -> "subprocess.Popen[str]":
        return self.master.start_command(f"{self.command} {shlex.join(arguments)}", **options)

    def start_remote_end(self, *arguments: str, **options: Any) -> "subprocess.Popen[str]":
        return self.start("remote-end", PROTOCOL, *arguments, stdout=subprocess.PIPE, **options)

    def describe(self) -> dict[str, Any]:
        """Returns what the login host knows of its service."""
        with self.start_remote_end(stderr=subprocess.PIPE) as process:
            output, said = process.communicate()
        for answer in filter(None, map(answer_in, output.splitlines())):
            return answer
        raise self.failure(process.returncode, said)

    def failure(self, status: int, said: str) -> click.ClickException:
        """Explains why the remote end stopped."""
        last = "".join(said.strip().splitlines()[-1:]).removeprefix("Error: ")
        quoted = f" ({last})" if last else ""
        if status == _NOT_FOUND or "Command not found" in last:  # The latter is csh's.
            message = (
                f"watchbill was not found on {self.destination}{quoted}. ssh runs commands without "
                "your login profile, so say how to run it there: "
                "--remote-command '~/venv/bin/watchbill', or 'module load python && watchbill'"
            )
        elif status == _MISUSE and "remote-end" in said:
            message = (
                f"the watchbill on {self.destination} does not fit this one, "
                f"{watchbill.__version__}{quoted}; install the same release on both machines, "
                "or name another there with --remote-command"
            )
        elif status == SSH_FAILED:
            message = f"ssh could not run a command on {self.destination}{quoted}; try again"
        elif status:
            message = f"on {self.destination}: {last or f'the command ended with status {status}'}"
        else:
            message = (
                f"`{self.command}` gave no answer on {self.destination}; "
                "--remote-command must end with watchbill, since arguments are added to it"
            )
        return click.ClickException(message)
