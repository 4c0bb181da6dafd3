"""Runs a real etcd as the replica's child, on sockets that only its account can reach."""

import asyncio
import contextlib
import logging
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

from filelock import FileLock, Timeout

from watchbill_server.config import Config
from watchbill_server.errors import StartupError
from watchbill_server.files import private_folder
from watchbill_server.store.etcd import Connection
from watchbill_server.store.etcd_program import choose_etcd
from watchbill_server.tasks import forever, running

log = logging.getLogger(__name__)

_SOCKET = "client:0"
_FLAGS = (
    "--name=watchbill",
    "--data-dir=data",
    f"--listen-client-urls=unix://{_SOCKET}",
    f"--advertise-client-urls=unix://{_SOCKET}",
    "--listen-peer-urls=unix://peer:0",
    "--initial-advertise-peer-urls=unix://peer:0",
    "--initial-cluster=watchbill=unix://peer:0",
    # A lone member has nobody to wait for, and would otherwise take a second to elect itself.
    "--heartbeat-interval=20",
    "--election-timeout=200",
    "--auto-compaction-mode=periodic",
    "--auto-compaction-retention=30s",
    "--snapshot-count=10000",
    "--logger=zap",
    "--log-level=error",
)
# Has the kernel kill etcd when we die. preexec_fn could ask for that, but is unsafe beside gRPC.
_DIE_WITH_PARENT = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG, SIGKILL
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""
_STOP_TIMEOUT = 5


class _Child:
    def __init__(self, program: Path, quota: int, folder: Path, socket_path: str) -> None:
        self._command = [str(program), *_FLAGS, f"--quota-backend-bytes={quota}"]
        self._folder = folder
        self._socket_path = socket_path
        self._log = folder / "etcd.log"
        self._process = self._spawn()

    async def until_listening(self) -> None:
        while self._process.poll() is None:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(self._socket_path) == 0:
                    return
            await asyncio.sleep(0.01)
        raise StartupError(
            f"The embedded etcd exited with status {self._process.returncode}. "
            f"{self._last_words()} See {self._log}; if its data is damaged, restore a backup."
        )

    async def revive(self) -> None:
        if self._process.poll() is not None:
            log.error("The embedded etcd has exited, and is started again. %s", self._last_words())
            self._process = self._spawn()

    def stop(self) -> None:
        self._process.terminate()
        try:
            self._process.wait(_STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        # A killed etcd leaves its sockets behind, and the next one will not bind over them.
        for name in (_SOCKET, "peer:0"):
            (self._folder / name).unlink(missing_ok=True)
        wrapper = [sys.executable, "-I", "-S", "-c", _DIE_WITH_PARENT, str(os.getpid())]
        with self._log.open("wb") as output:
            return subprocess.Popen(
                [*wrapper, *self._command],
                cwd=self._folder,
                # A stray ETCD_* variable could open a port. etcd 3.4 runs on Arm only if told to.
                env={"ETCD_UNSUPPORTED_ARCH": "arm64"} if os.uname().machine == "aarch64" else {},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _last_words(self) -> str:
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2][:400]


def lock_state_folder(state_dir: Path) -> FileLock:
    lock = FileLock(private_folder(state_dir / "etcd") / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise StartupError(
            f"Another `watchbill serve` is using the state folder {state_dir}. "
            "Use that one, stop it, or set WATCHBILL_STATE_DIR to another folder."
        ) from None
    return lock


@contextlib.asynccontextmanager
async def embedded_etcd(state_dir: Path, config: Config) -> AsyncIterator[Connection]:
    """The caller holds the state folder's lock."""
    folder, settings = state_dir / "etcd", config.settings.etcd
    if unusable := sorted(settings.model_fields_set & {"ca", "cert", "user"}):
        raise StartupError(
            f"etcd.{unusable[0]} is for an etcd of your own, and none is named. "
            "Set endpoints under [etcd], or give --etcd."
        )
    configured = settings.program and config.path(settings.program)
    with contextlib.ExitStack() as cleanup:
        program = choose_etcd(folder / "program.json", configured)
        # A socket's path ends at 107 bytes. Through a descriptor, the folder's may be any length.
        descriptor = os.open(folder, os.O_RDONLY)
        cleanup.callback(os.close, descriptor)
        socket_path = f"/proc/self/fd/{descriptor}/{_SOCKET}"
        child = _Child(program, settings.quota, folder, socket_path)
        cleanup.callback(child.stop)
        await child.until_listening()
        async with running(forever("embedded etcd", child.revive, pause=1)):
            yield Connection([f"unix:{socket_path}"])
