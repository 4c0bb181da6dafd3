"""Names and reads the segments of a node's log. For the runner too: standard library only.

A log is a folder of segments, each named by the offset of its first byte. Any may be missing, or
be removed at any time. Calls block, as a network disk may.
"""

import contextlib
import math
import os


def path_of(folder: str, start: int) -> str:
    """Pads the name, so that a shell's `*` lists the segments in order."""
    return f"{folder}/{start:016}"


def starts(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return []


def size_of(folder: str, start: int) -> int:
    try:
        # Opened, since NFS may answer a `stat` from its cache.
        with open(path_of(folder, start), "rb", buffering=0) as file:
            return file.seek(0, os.SEEK_END)
    except OSError:
        return 0


def end(folder: str, before: float = math.inf) -> int:
    """Returns the offset just past the last segment that starts before an offset."""
    earlier = [start for start in starts(folder) if start < before]
    return earlier[-1] + size_of(folder, earlier[-1]) if earlier else 0


def read(folder: str, offset: int, size: int) -> tuple[int, bytes]:
    """Returns some bytes and where they start: at `offset`, or at the next byte that is kept."""
    every = starts(folder)
    first = max((start for start in every if start <= offset), default=0)
    for start in (start for start in every if start >= first):
        with contextlib.suppress(OSError), open(path_of(folder, start), "rb", buffering=0) as file:
            if data := os.pread(file.fileno(), size, max(offset - start, 0)):
                return max(offset, start), data
    return offset, b""


def remove(folder: str, start: int) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path_of(folder, start))
