"""Writes output to the two kinds of log file. Calls block, as a disk may, and raise OSError."""

import contextlib
import errno
import os
from abc import ABC, abstractmethod

from watchbill._shared import log_segments

_SEGMENTS = 64
_LEFT_FREE = 256 * 2**20
"""The service's etcd may be on the same disk."""
_SHARE_EVERY = 2**20


class LogFile(ABC):
    def __init__(self) -> None:
        self._file: int | None = None

    @abstractmethod
    def prepare(self) -> int:
        """Runs before the command. Returns the lowest offset that its output may start at."""

    @abstractmethod
    def write(self, offset: int, data: bytes) -> int:
        """Writes the start of the data, and returns how many bytes that was."""

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            with contextlib.suppress(OSError):
                os.close(file)


class Segments(LogFile):
    """The log in the shared folder. Past its cap, half of it is the start and half the end."""

    def __init__(self, folder: str, cap: int) -> None:
        super().__init__()
        self._folder, self._size = folder, max(cap // _SEGMENTS, 1)
        self._start = self._end = self._shared = 0

    def prepare(self) -> int:
        # A runner that was killed has written more than it reported.
        return log_segments.end(self._folder)

    def write(self, offset: int, data: bytes) -> int:
        room = self._size - offset % self._size
        if offset != self._end or room == self._size:
            self.close()
        try:
            if self._file is None:
                self._file = self._open(offset)
            elif offset >= self._shared + _SHARE_EVERY:
                # Any close makes NFS show other hosts what was written.
                os.close(os.dup(self._file))
                self._require_room(offset)
            count = os.write(self._file, data[:room])
        except OSError:
            self.close()
            if self._start == offset:  # Or else each try would leave an empty file.
                log_segments.remove(self._folder, offset)
            raise
        self._end = offset + count
        return count

    def _open(self, offset: int) -> int:
        for folder in os.path.dirname(self._folder), self._folder:
            os.makedirs(folder, 0o700, exist_ok=True)
        starts, number = log_segments.starts(self._folder), offset // self._size
        for start in starts:
            if _SEGMENTS // 2 <= start // self._size <= number - _SEGMENTS // 2:
                log_segments.remove(self._folder, start)
        self._require_room(offset)
        last = starts[-1] if starts else offset
        runs_on = last // self._size == number and log_segments.end(self._folder) == offset
        self._start = last if runs_on else offset
        flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if runs_on else os.O_TRUNC)
        return os.open(log_segments.path_of(self._folder, self._start), flags, 0o600)

    def _require_room(self, offset: int) -> None:
        self._shared, disk = offset, os.statvfs(self._folder)
        if disk.f_bavail < min(_LEFT_FREE // (disk.f_frsize or 1), disk.f_blocks // 4):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


class OwnFile(LogFile):
    """The file that a template's `log` names. It is only ever appended to."""

    def __init__(self, path: str, offset: int) -> None:
        super().__init__()
        self._path, self._end = path, offset

    def prepare(self) -> int:
        self._opened()
        return 0

    def write(self, offset: int, data: bytes) -> int:
        file = self._opened()
        if lost := offset - self._end:
            note = f"\n[watchbill: {lost} bytes are missing here: the disk was full or slow]\n"
            os.write(file, note.encode())
            self._end = offset
        count = os.write(file, data)
        self._end += count
        return count

    def _opened(self) -> int:
        if self._file is None:
            with contextlib.suppress(FileExistsError):  # `open` then says what is in the way.
                os.makedirs(os.path.dirname(self._path) or ".")
            flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
            self._file = os.open(self._path, flags, 0o666)
        return self._file
