"""Passes messages and open files between a shim and its parent."""

# Not `socket`, which would add to every shim's memory.
import _socket
import contextlib
import marshal
import os
import sys
from collections.abc import Sequence
from typing import Any

_INT_BYTES = 4
_MOST_FILES = 2


def read_nowait(pipe: int, size: int) -> bytes | None:
    """Reads a non-blocking pipe. Returns None if it is empty, and b"" at its end."""
    try:
        return os.read(pipe, size)
    except BlockingIOError:
        return None


class IpcSocket:
    """Sends and receives tuples on one end of a socket pair. A message may carry open files."""

    def __init__(self, end: _socket.socket) -> None:
        self._end = end
        self.files: list[int] = []
        """Those that came with the last message. They are the receiver's to close."""

    @classmethod
    def pair(cls) -> tuple["IpcSocket", "IpcSocket"]:
        near, far = _socket.socketpair()
        return cls(near), cls(far)

    def fileno(self) -> int:
        return self._end.fileno()

    def send(self, *message: Any, files: Sequence[int] = ()) -> None:
        data = marshal.dumps(message)
        numbers = b"".join(file.to_bytes(_INT_BYTES, sys.byteorder) for file in files)
        rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, numbers)] if files else []
        with contextlib.suppress(ConnectionError):
            self._end.sendmsg([len(data).to_bytes(_INT_BYTES, "big")], rights)
            self._end.sendall(data)

    def receive(self) -> Any:
        """Waits for the next message. Returns None once the other process has exited."""
        try:
            size, rights, _, _ = self._end.recvmsg(
                _INT_BYTES, _socket.CMSG_SPACE(_MOST_FILES * _INT_BYTES), _socket.MSG_CMSG_CLOEXEC
            )
            self.files = [file for *_, numbers in rights for file in memoryview(numbers).cast("i")]
            return marshal.loads(self._read(int.from_bytes(size, "big")))
        except (EOFError, ConnectionError):
            return None

    def expect(self) -> Any:
        """Waits for the next message. Raises EOFError once the other process has exited."""
        if (message := self.receive()) is None:
            raise EOFError
        return message

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := os.read(self.fileno(), size - len(data))):
                raise EOFError
            data += more
        return data

    def close(self) -> None:
        self._end.close()
