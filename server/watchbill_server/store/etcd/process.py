"""Starts and stops one embedded etcd process, on sockets that only this account can reach."""

import asyncio
import contextlib
import errno
import os
import socket
import subprocess
from pathlib import Path

from watchbill._shared import address_space, programs
from watchbill_server.util.files import full_disk

SOCKET = "client:0"
_SOCKETS = (SOCKET, "peer:0")
_FLAGS = (
    "--name=watchbill",
    f"--listen-client-urls=unix://{SOCKET}",
    f"--advertise-client-urls=unix://{SOCKET}",
    "--listen-peer-urls=unix://peer:0",
    "--initial-advertise-peer-urls=unix://peer:0",
    "--initial-cluster=watchbill=unix://peer:0",
    # A lone member has nobody to wait for, and would otherwise take a second to elect itself.
    # Each tick costs idle CPU, and etcd requires at least five in an election timeout.
    "--heartbeat-interval=40",
    "--election-timeout=200",
    "--auto-compaction-mode=periodic",
    "--auto-compaction-retention=30s",
    "--snapshot-count=10000",
    "--logger=zap",
    "--log-level=error",
)
_STOP_TIMEOUT = 5
_KEPT_OUTPUT = 2**17
_NO_ROOM = tuple(os.strerror(number).lower() for number in (errno.ENOSPC, errno.EDQUOT))


def remove_sockets(folder: Path) -> None:
    """Deletes the sockets that a killed etcd left, since the next will not bind over them."""
    for name in _SOCKETS:
        (folder / name).unlink(missing_ok=True)


class EtcdProcess:
    def __init__(self, program: Path, quota: int, folder: Path, data: int) -> None:
        """`data` is a descriptor of the data's folder. It follows that folder when a successor
        moves it aside, so this etcd never writes into the copy that takes its name."""
        self._folder = folder
        self._log = folder / "etcd.log"
        self._output = b""
        remove_sockets(folder)
        flags = [*_FLAGS, f"--data-dir=/proc/self/fd/{data}", f"--quota-backend-bytes={quota}"]
        # etcd 3.4 runs on Arm only if told to.
        arch = {"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine == "aarch64" else {}
        self._process = subprocess.Popen(
            [*programs.dying_with_us(program), *flags],
            cwd=folder,
            # Nothing else is inherited, since a stray ETCD_* variable could open a port.
            env=arch | programs.bare_environment(),
            pass_fds=[data],
            stdin=subprocess.DEVNULL,
            # Not straight into the log, where a full disk would lose the message that says so.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert self._process.stdout
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)

    def is_running(self) -> bool:
        is_running = self._process.poll() is None
        self._read_output()
        return is_running

    async def listens(self) -> bool:
        """Waits until etcd listens, and returns False if it exits first."""
        with contextlib.ExitStack() as cleanup:
            path = short_socket_path(self._folder, cleanup)
            while self.is_running():
                with socket.socket(socket.AF_UNIX) as probe:
                    if probe.connect_ex(path) == 0:
                        return True
                await asyncio.sleep(0.01)
        return False

    def shortage(self) -> str:
        """Returns a hint if etcd's output shows a lack of disk or memory, or else ""."""
        self._read_output()
        output = self._output.decode(errors="replace").lower()
        if found := next((phrase for phrase in _NO_ROOM if phrase in output), None):
            return full_disk(self._folder.parent, found)
        return address_space.advice() if address_space.is_exhausted(output) else ""

    def why_ended(self) -> str:
        lines = self._output.decode(errors="replace").strip().splitlines()
        # After a panic, the last lines are only a stack.
        telling = [line for line in lines if line.startswith(("panic:", "fatal error:"))][:1]
        quoted = "".join(f" It said: {line[:400]}" for line in telling or lines[-1:])
        return self.shortage() or (
            f"Its exit status was {self._process.returncode}.{quoted} "
            f"See {self._log}; if its data is damaged, restore a backup."
        )

    def stop(self) -> None:
        self._process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_STOP_TIMEOUT)
        self.kill()

    def kill(self) -> None:
        """Kills etcd. Unlike `stop`, this leaves the sockets, which may be a successor's."""
        self._process.kill()
        self._process.wait()
        self._pipe.close()

    def _read_output(self) -> None:
        if not self._pipe.closed and (more := self._pipe.read()):
            mode = "ab" if self._output else "wb"
            self._output = (self._output + more)[-_KEPT_OUTPUT:]
            with contextlib.suppress(OSError), self._log.open(mode) as log:
                log.write(more)


def short_socket_path(folder: Path, cleanup: contextlib.ExitStack) -> str:
    """Returns a path to the socket through a descriptor, within the limit of 107 bytes."""
    return f"/proc/self/fd/{open_folder(folder, cleanup)}/{SOCKET}"


def open_folder(folder: Path, cleanup: contextlib.ExitStack) -> int:
    descriptor = os.open(folder, os.O_RDONLY)
    cleanup.callback(os.close, descriptor)
    return descriptor
