"""Keeps the end of a command's output, addressed by offsets that only grow."""

import mmap
import os
import threading

KEPT = 2 * 2**20
"""With no shared folder, the log of a running node. The oldest output is dropped."""
LARGEST_CHUNK = 2**16


class LogBuffer:
    """A ring that one thread fills, and any may read."""

    def __init__(self) -> None:
        # Mapped, so that it takes memory only as it fills.
        self._ring = memoryview(mmap.mmap(-1, KEPT, mmap.MAP_PRIVATE))
        self._lock = threading.Lock()
        self._first = self.end = 0

    def skip_to(self, offset: int) -> None:
        """Goes on from an offset, if that is ahead: the node's earlier jobs wrote up to there."""
        with self._lock:
            if offset > self.end:
                self._first = self.end = offset

    def fill(self, pipe: int, size: int) -> int:
        """Adds what a non-blocking pipe holds, and returns how many bytes that was."""
        with self._lock:
            try:
                count = os.readv(pipe, self._parts(self.end, size))
            except BlockingIOError:
                return 0
            self.end += count
            return count

    def tail(self, size: int) -> bytes:
        return self.read(self.end - size, size)[1]

    def read(self, offset: int, size: int = LARGEST_CHUNK) -> tuple[int, bytes]:
        """Returns one chunk and where it starts: at `offset`, or at the oldest byte kept."""
        with self._lock:
            start = max(offset, self._first, self.end - KEPT)
            return start, b"".join(self._parts(start, max(min(size, self.end - start), 0)))

    def _parts(self, offset: int, size: int) -> tuple[memoryview, memoryview]:
        at = offset % KEPT
        return self._ring[at : at + size], self._ring[: max(at + size - KEPT, 0)]
