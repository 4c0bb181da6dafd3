"""Lets one service at a time use a state folder, even where file locks hold on one host only.

The owner is the name of the one file in `etcd/owner/`. The owner renames it every second, and a
successor renames it too. A rename fails if the old name is gone, so it is a compare-and-swap that
no host's cache can mislead. Each side times the other by its own clock.
"""

import asyncio
import contextlib
import dataclasses
import errno
import fcntl
import logging
import os
import socket
import tempfile
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote

from watchbill.runner.process import processes
from watchbill_server.errors import StartupError
from watchbill_server.store.replica_lease import process_space
from watchbill_server.util.files import why_unwritable

log = logging.getLogger(__name__)

RENEW_EVERY = 1.0
HELD_FOR = 10.0
TAKEN_AFTER = 15.0
"""Longer than HELD_FOR by more than a replica counts as healthy after its last reply from etcd."""


@dataclass(frozen=True)
class Owner:
    """A service that owns or owned the state folder, as encoded in the owner file's name."""

    host: str
    pid: int
    process_space: str
    renewals: int = 0
    released: bool = False
    must_copy: bool = False
    """An earlier owner's etcd may still have the data open."""

    def __str__(self) -> str:
        return f"on {self.host} (process {self.pid})"

    @property
    def file_name(self) -> str:
        flags = int(self.released), int(self.must_copy)
        fields = self.host, self.pid, self.process_space, self.renewals, *flags
        return ",".join(quote(str(field), safe="") for field in fields)

    def shares_host_with(self, other: "Owner") -> bool:
        """Whether both run on one kernel since its last boot, and so see each other's locks."""
        boots = {owner.process_space.partition("/")[0] for owner in (self, other)}
        return self.host == other.host and len(boots) == 1


def last_owner(state_dir: Path) -> Owner | None:
    """Returns the state folder's current or last owner. Release 0.1.0 records none."""
    owners = []
    with contextlib.suppress(FileNotFoundError):
        for name in os.listdir(state_dir / "etcd" / "owner"):
            with contextlib.suppress(ValueError):
                host, pid, space, renewals, released, must_copy, *_ = map(unquote, name.split(","))
                flags = released == "1", must_copy == "1"
                owners.append(Owner(host, int(pid), space, int(renewals), *flags))
    return max(owners, key=lambda owner: owner.renewals, default=None)


class FolderInUseError(StartupError):
    def __init__(self, state_dir: Path, owner: Owner | None, advice: str = "") -> None:
        super().__init__(
            f"Another `watchbill serve` is using the state folder {state_dir}"
            f"{f', {owner}' if owner else ''}. "
            f"Use that one, stop it, or set WATCHBILL_STATE_DIR to another folder. {advice}".strip()
        )
        self.owner = owner


class Ownership:
    """This process's hold on a state folder. A thread renews it, whatever the loop is doing."""

    def __init__(self, state_dir: Path) -> None:
        self.state_dir = state_dir
        self.owner = Owner(socket.gethostname(), os.getpid(), process_space())
        self.successor: Owner | None = None
        self._folder = state_dir / "etcd" / "owner"
        self._lock_file = state_dir / "etcd" / "lock"
        self._lock: int | None = None
        self._renewed_at = 0.0
        self._failure = ""
        self._renaming = threading.Lock()
        self._ending = threading.Event()
        self._renewer = threading.Thread(target=self._renew_forever, name="ownership", daemon=True)

    def doubt(self) -> str:
        """Returns why another service may own the folder by now, or "" if none can."""
        if self.successor:
            return (
                f"A service {self.successor} has taken over the state folder {self.state_dir}, "
                "because this one gave no sign of life. Use that one."
            )
        if _now() - self._renewed_at < HELD_FOR:
            return ""
        return self._failure or (
            f"The service was frozen, or the file system of {self.state_dir} does not answer."
        )

    async def acquire(self, last: Owner | None, *, must_copy: bool = False) -> None:
        """Takes the folder over from `last`. Raises FolderInUseError if it or a rival is alive."""
        is_elsewhere = last and not last.released and not last.shares_host_with(self.owner)
        if not self.lock() and not is_elsewhere:
            raise FolderInUseError(self.state_dir, None if last and last.released else last)
        if last and not last.released and (is_elsewhere or self._may_run_here(last)):
            await self._wait_for_expiry(last)
            must_copy = True
        owner = dataclasses.replace(
            self.owner,
            renewals=last.renewals + 1 if last else 0,
            must_copy=must_copy or bool(last and last.must_copy),
        )
        if not self._swap(last, owner):
            raise FolderInUseError(self.state_dir, last_owner(self.state_dir))
        self._renewer.start()
        if not self.lock():
            # The file system shares its locks after all, and the deposed owner has this one.
            self._lock_file.unlink(missing_ok=True)

    def lock(self) -> bool:
        """Takes the file lock, which is all that release 0.1.0 heeds. False if another has it."""
        if self._lock is not None and self._lock_file.exists():
            return True
        self._unlock()
        self._lock = os.open(self._lock_file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._unlock()
        return self._lock is not None

    def note_copied(self) -> None:
        self._renew(has_copied=True)

    def release(self) -> None:
        """Marks the folder as released. Call it only after etcd has exited."""
        if self._renewer.ident:
            self._ending.set()
            self._renewer.join()
            with contextlib.suppress(OSError):
                self._swap(self.owner, dataclasses.replace(self.owner, released=True))
        self._unlock()

    def _may_run_here(self, last: Owner) -> bool:
        if last.process_space != self.owner.process_space or last.pid == self.owner.pid:
            return False
        process = processes.find(last.pid)
        return process is not None and not process.is_dead

    async def _wait_for_expiry(self, last: Owner) -> None:
        """Returns once `last` has renewed nothing for so long that it has stopped acting."""
        began = _now()
        has_rebooted = last.host == self.owner.host and not last.shares_host_with(self.owner)
        if has_rebooted and time.time() - self._folder.stat().st_mtime > TAKEN_AFTER:
            return
        has_warned = False
        while _now() - began < TAKEN_AFTER:
            await asyncio.sleep(RENEW_EVERY / 10)
            if (current := last_owner(self.state_dir)) and current != last:
                raise FolderInUseError(self.state_dir, current)
            if not has_warned and _now() - began > 2 * RENEW_EVERY:
                has_warned = True
                log.warning(
                    "The service %s gives no sign of life. After %g s of that, this one takes "
                    "over the state folder.",
                    last,
                    TAKEN_AFTER,
                )

    def _renew_forever(self) -> None:
        while not self.successor and not self._ending.wait(RENEW_EVERY):
            try:
                self._renew()
                if not self.successor:
                    self.lock()
                self._failure = ""
            except OSError as error:
                self._failure = why_unwritable(self._folder, error)

    def _renew(self, *, has_copied: bool = False) -> None:
        with self._renaming:
            renewed = dataclasses.replace(
                self.owner,
                renewals=self.owner.renewals + 1,
                must_copy=self.owner.must_copy and not has_copied,
            )
            # The second is for a file that somebody has deleted.
            if not (self._swap(self.owner, renewed) or self._swap(None, renewed)):
                self.successor = last_owner(self.state_dir)

    def _swap(self, old: Owner | None, new: Owner) -> bool:
        """Renames the owner file from `old` to `new`. Returns False if the owner is not `old`."""
        asked_at, target = _now(), self._folder / new.file_name
        try:
            if old:
                (self._folder / old.file_name).rename(target)
            else:
                with tempfile.TemporaryDirectory(dir=self._folder.parent, prefix=".new-") as made:
                    Path(made, new.file_name).touch(0o600)
                    os.rename(made, self._folder)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTEMPTY, errno.EEXIST):
                raise
            # NFS may repeat a rename that has worked, and report the second's failure.
            if not target.exists():
                return False
        self.owner, self._renewed_at = new, asked_at
        return True

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def _now() -> float:
    """Reads a clock that, unlike the monotonic one, runs while the host is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)
