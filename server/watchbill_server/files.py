"""Files that only the service's own account may read."""

import os
import stat
import tempfile
from pathlib import Path


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path


def exposures(state_dir: Path) -> list[str]:
    """Whoever can replace client.json can pose as the service."""
    status = state_dir.stat()
    if status.st_uid in (0, os.geteuid()) and not status.st_mode & stat.S_IWOTH:
        return []
    return [
        "Other accounts can write to the state folder, and so can pose as the service. "
        f"Use a folder that this account owns, and run `chmod 700 {state_dir}`."
    ]


def write_private(path: Path, text: str) -> None:
    """Readers see the old content or the new, never a part."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=".new-", delete=False) as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)
