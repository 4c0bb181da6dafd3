"""Writes files that only the service's own account may read, and says why that fails."""

import asyncio
import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import Collection
from pathlib import Path

from watchbill_server.errors import Reason, StoreError
from watchbill_server.util.tasks import forever


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path


async def keep_state_folder(state_dir: Path, clusters: Collection[str]) -> None:
    """Makes deleted folders again, since submitted jobs write there, and reports a full disk."""

    def look() -> None:
        try:
            for path in state_dir, *(state_dir / "clusters" / name for name in clusters):
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Only a write shows whether the account's quota is used up.
            with tempfile.TemporaryFile(dir=state_dir, prefix=".new-") as probe:
                probe.write(bytes(4096))
        except OSError as error:
            raise StoreError(Reason.STORE_UNAVAILABLE, why_unwritable(state_dir, error)) from None

    await forever("state folder", lambda: asyncio.to_thread(look), pause=2)


def exposures(state_dir: Path) -> list[str]:
    """Warns of folders where others could replace client.json, and so pose as the service."""
    status = state_dir.stat()
    if status.st_uid in (0, os.geteuid()) and not status.st_mode & stat.S_IWOTH:
        return []
    return [
        "Other accounts can write to the state folder, and so can pose as the service. "
        f"Use a folder that this account owns, and run `chmod 700 {state_dir}`."
    ]


def write_private(path: Path, text: str) -> None:
    """Writes a file atomically, for this account alone. Unchanged content needs no space."""
    with contextlib.suppress(OSError, UnicodeError):
        if path.read_text() == text and not path.stat().st_mode & 0o077:
            return
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".new-")
    try:
        with open(descriptor, "w") as file:
            file.write(text)
            file.flush()
            os.fsync(descriptor)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)


def full_disk(folder: Path, message: str) -> str:
    mount = next(path for path in (folder / "any").resolve().parents if os.path.ismount(path))
    return (
        f"The disk that holds {folder}, mounted at {mount} on {os.uname().nodename}, is full "
        f"({message.lower()}). Free 200 MB there."
    )


def why_unwritable(folder: Path, error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return full_disk(
            Path(error.filename).parent if error.filename else folder, os.strerror(error.errno)
        )
    return f"Cannot use {error.filename or folder}: {error.strerror}."
