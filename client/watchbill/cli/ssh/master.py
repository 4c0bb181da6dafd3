"""Runs ssh: one master connection, and the commands and forwards that share it."""

import contextlib
import os
import re
import socket
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click

from watchbill._shared.addresses import Address

SSH_FAILED = 255

# Relative to the master's folder, whose own path may be too long for a socket.
_CONTROL = "control"
_MASTER_OPTIONS = (
    "ControlMaster=yes",
    "ControlPersist=no",
    # What the user's config asks for is meant for their own sessions.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
    "LogLevel=INFO",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
)
# With no master, ssh would log in by itself, and ask again.
_SHARING = ("ssh", "-F", os.devnull, "-S", _CONTROL, "-o", "ProxyCommand=false")
_DESTINATION = re.compile(
    r"(?P<scheme>(?i:ssh)://)?(?:(?P<user>[^\s:/'\"`$;&|<>()-][^\s:/'\"`$;&|<>()]*)@)?"
    r"(?P<host>\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(?::(?P<port>[1-9][0-9]{0,4}))?/?"
)
_REFUSALS = ("Permission denied", "Host key verification failed", "authentication failures")


class Destination(NamedTuple):
    user: str
    host: str
    port: str

    def __str__(self) -> str:
        user, port = self.user and f"{self.user}@", self.port and f":{self.port}"
        return f"ssh://{user}{self.host}{port}"

    @property
    def arguments(self) -> list[str]:
        user, port = ["-l", self.user] * bool(self.user), ["-p", self.port] * bool(self.port)
        return [*user, *port, self.host.strip("[]")]


def parse_destination(text: str) -> Destination:
    match = _DESTINATION.fullmatch(text.strip())
    if not match or int(match["port"] or 0) > 65535:
        # The text is not shown, since it may hold a password.
        raise ValueError(
            "write ssh://[USER@]HOST[:PORT], such as ssh://me@login.example.edu; "
            "HOST may be a name from your ssh config"
        )
    return Destination(match["user"] or "", match["host"], match["port"] or "")


class LoginError(click.ClickException):
    """ssh could not log in. If `is_refusal`, trying again could get the account locked."""

    is_refusal = False


class Master:
    """The connection whose control socket is in `folder`. It outlives this process."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "ssh.log"

    def open(self, destination: Destination, show: Callable[[str], None] | None) -> None:
        """Logs in. With `show`, which gets ssh's messages, ssh may ask the user."""
        (self.folder / _CONTROL).unlink(missing_ok=True)
        self.log.write_text("")
        options, env = [*_MASTER_OPTIONS], dict(os.environ)
        if not show:
            options += ["BatchMode=yes", "ConnectTimeout=15"]
            env["SSH_ASKPASS_REQUIRE"] = "never"  # A jump host's ssh does not get the options.
        command = ["ssh", "-fNT", "-S", _CONTROL, "-E", self.log.name]
        command += [*(f"-o{option}" for option in options), *destination.arguments]
        said = []
        # A jump host's ssh keeps these for good, so they are not the caller's.
        with self.log.open("a") as output, self.log.open(errors="replace") as messages:
            ssh = self._start(command, env=env, stdout=output, stderr=output)
            try:
                while ssh.returncode is None:
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        ssh.wait(0.1)
                    for line in messages.read().splitlines():
                        said.append(line)
                        if show:
                            show(line)
            finally:
                ssh.terminate()
        if ssh.returncode:
            error = LoginError(
                f"ssh could not log in; check that `ssh {' '.join(destination.arguments)}` works"
            )
            error.is_refusal = any(refusal in line for line in said for refusal in _REFUSALS)
            raise error

    def is_open(self) -> bool:
        return self._succeeds("-O", "check")

    def close(self) -> None:
        self._succeeds("-O", "exit")

    def wait_until_closed(self) -> None:
        """Blocks on the control socket. The current folder must be the master's."""
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as control:
            control.connect(_CONTROL)
            while control.recv(1024):
                pass

    def start_command(self, line: str, **options: Any) -> "subprocess.Popen[str]":
        """Starts a line of the remote shell."""
        return self._start([*_SHARING, "-T", "--", "master", line], **options)

    def reaches(self, target: str, timeout: float | None = None) -> bool:
        """Whether the host makes a connection for us. A forward is accepted even if it does not."""
        return self._succeeds("-W", target, timeout=timeout)

    def forward(self, listen: Address, target: str) -> bool:
        """Forwards `listen` to an address or Unix socket there. Returns False if it is taken."""
        return self._succeeds("-O", "forward", "-L", f"{listen}:{target}")

    def cancel(self, listen: Address, target: str) -> None:
        self._succeeds("-O", "cancel", "-L", f"{listen}:{target}")

    @contextlib.contextmanager
    def forwarding(self, listen: Address, target: str) -> Iterator[bool]:
        """Forwards until the block ends, or this process does, even by SIGKILL."""
        cancel = [*_SHARING, "-O", "cancel", "-L", f"{listen}:{target}", "master"]
        command = ["sh", "-c", 'read _; exec "$@"', "sh", *cancel]
        with self._start(command, stdin=subprocess.PIPE, start_new_session=True):
            yield self.forward(listen, target)

    def _succeeds(self, *arguments: str, timeout: float | None = None) -> bool:
        with self._start([*_SHARING, *arguments, "master"]) as ssh:
            with contextlib.suppress(subprocess.TimeoutExpired):
                ssh.wait(timeout)
            ssh.kill()
        return ssh.returncode == 0

    def _start(self, command: list[str], **options: Any) -> "subprocess.Popen[str]":
        options = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL) | options
        return subprocess.Popen(
            command, cwd=self.folder, encoding="utf-8", errors="replace", **options
        )
