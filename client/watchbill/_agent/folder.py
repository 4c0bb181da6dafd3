"""Keeps what outlasts an agent: its host's key, and a file for each runner of this boot."""

import fcntl
import os
import secrets
import shutil
import time
from pathlib import Path

from watchbill._errors import AlreadyExistsError

_LOCK_SECONDS = 2.0
"""How long an agent that has just been stopped may take to let go."""


class HostFolder:
    """Making one takes the folder's lock, which is held until the agent and its forker exit."""

    def __init__(self, path: Path, boot_id: str) -> None:
        self.path, self.boot_id = path, boot_id
        self.runners = path / "runners" / boot_id
        self.log = path / "agent.log"
        for folder in (*reversed(path.parents[:3]), path):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.lock = os.open(path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        self._take_lock()
        self.key = self._key()
        self.runners.mkdir(parents=True, exist_ok=True)
        for earlier in set(self.runners.parent.iterdir()) - {self.runners}:
            shutil.rmtree(earlier)

    def other_hosts(self) -> list[str]:
        """Lists, as POOL/NAME, the other hosts under which this machine has runners."""
        files = self.path.parents[1].glob(f"*/*/runners/{self.boot_id}/*")
        hosts = {file.parents[2] for file in files} - {self.path}
        return sorted(f"{host.parent.name}/{host.name}" for host in hosts)

    def note_pid(self) -> None:
        os.ftruncate(self.lock, 0)
        os.pwrite(self.lock, f"process {os.getpid()} on {os.uname().nodename}".encode(), 0)

    def _take_lock(self) -> None:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            except BlockingIOError:
                if time.monotonic() > deadline:
                    holder = os.pread(self.lock, 300, 0).decode(errors="replace")
                    raise AlreadyExistsError(
                        f"an agent already runs for the host {self.path.name} ({holder}); "
                        "stop it first, which stops no node, or give another --name"
                    ) from None
                time.sleep(0.05)

    def _key(self) -> bytes:
        path, partial = self.path / "key", self.path / "key.new"
        if not path.exists():
            with open(partial, "w", opener=lambda name, how: os.open(name, how, 0o600)) as file:
                print(secrets.token_hex(32), file=file, flush=True)
                os.fsync(file)
            partial.replace(path)
        return path.read_bytes().strip()
