"""Takes a command's output from its pipe, and gives each incarnation its log files."""

import contextlib
import errno
import fcntl
import os
import time

from watchbill.runner.log.buffer import LogBuffer
from watchbill.runner.log.files import OwnFile, Segments
from watchbill.runner.log.writer import LONGEST_WAIT, LogWriter
from watchbill.runner.process.spawn import StartError
from watchbill.runner.v1 import runner_pb2 as pb

_USUAL_PIPE = 2**16
_BUSY_PIPE = 2**18
"""No larger, since Linux shrinks all of an account's new pipes once they take 64 MiB together."""
_LARGEST_PIPE = 2**20
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)


class NodeLog(LogBuffer):
    def __init__(self, ticket: pb.Ticket) -> None:
        super().__init__()
        self._folder, self._cap = ticket.log_folder, ticket.log_size
        self._writers: list[LogWriter] = []
        self._closing: list[LogWriter] = []
        self._has_run = self._is_busy = False

    def open(self, assignment: pb.Assignment, own_path: str) -> None:
        """Starts to write an incarnation's files. Raises StartError if `own_path` is wrong."""
        self.skip_to(0 if self._has_run else assignment.log_start)
        try:
            if self._folder:
                segments = Segments(f"{self._folder}/{assignment.node_id}", self._cap)
                self._writers.append(writer := LogWriter(self, segments))
                if assignment.incarnation > 1 and not self._has_run:
                    writer.await_prepared()
            self._has_run = True
            if own_path:
                self._writers.append(writer := LogWriter(self, OwnFile(own_path, self.end)))
                writer.await_prepared()
        except RuntimeError as error:
            raise StartError(f"{error} for its log; check the host's ulimit -u") from None
        except OSError as error:
            if error.errno not in _DISK_FAULTS:
                raise StartError(
                    f"the log {own_path[:300]!r} cannot be written on {os.uname().nodename}: "
                    f"{error.strerror}; correct log"
                ) from None

    def take(self, pipe: int) -> None:
        """Reads all that the command's pipe holds."""
        added = self.fill(pipe, _LARGEST_PIPE)
        if added >= _USUAL_PIPE // 2 and not self._is_busy:
            self._is_busy = True
            with contextlib.suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _BUSY_PIPE)
        for writer in self._writers:
            writer.keep_up(added)

    def close(self, timeout: float = LONGEST_WAIT) -> None:
        """Waits for the files to be whole, so that they are when the node is seen to end."""
        deadline = time.monotonic() + timeout
        writers, self._writers = self._closing + self._writers, []
        for writer in writers:
            writer.finish()
        for writer in writers:
            writer.thread.join(max(deadline - time.monotonic(), 0))
        self._closing = [writer for writer in writers if writer.thread.is_alive()]
