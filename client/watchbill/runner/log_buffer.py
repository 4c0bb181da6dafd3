"""Keeps the end of a command's output, addressed by offsets that only grow."""

_KEPT = 2**20
LARGEST_CHUNK = 2**16


class LogBuffer:
    def __init__(self) -> None:
        self._data = bytearray()
        self.end = 0

    def append(self, output: bytes) -> None:
        self._data += output
        del self._data[:-_KEPT]
        self.end += len(output)

    def tail(self, size: int) -> bytes:
        return bytes(self._data[-size:])

    def read(self, offset: int) -> tuple[int, bytes]:
        """Returns one chunk and where it starts: at `offset`, or at the oldest byte kept."""
        oldest = self.end - len(self._data)
        start = max(offset, oldest)
        return start, bytes(self._data[start - oldest : start - oldest + LARGEST_CHUNK])
