"""Copies output from the buffer to a file, in a thread, so that only that thread waits for a disk.

A command can write faster than any disk for a while, so it may be slowed to the pace of a healthy
one. What a slower disk has not taken when the buffer comes round is left out of its file.
"""

import math
import queue
import threading
import time

from watchbill.runner.log.buffer import KEPT, LogBuffer
from watchbill.runner.log.files import LogFile

LONGEST_WAIT = 2.0
"""The seconds that a disk may keep the runner waiting. It earns them back by writing."""
_HEALTHY_RATE = 32 * 2**20
_BATCH = 2**18
_BATCH_SECONDS = 0.05
_RETRY_SECONDS = 1.0


class LogWriter:
    def __init__(self, buffer: LogBuffer, file: LogFile) -> None:
        self._buffer, self._file = buffer, file
        self._changed = threading.Condition()
        self._offset, self._until = buffer.end, math.inf
        self._allowance, self._is_failing = LONGEST_WAIT, False
        self._prepared: queue.SimpleQueue[int | OSError] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._run, daemon=True)
        self.thread.start()

    def await_prepared(self) -> None:
        """Has output start where the file's `prepare` says, or raises what that did."""
        try:
            outcome = self._prepared.get(timeout=LONGEST_WAIT)
        except queue.Empty:
            self._allowance = 0
            return
        if isinstance(outcome, OSError):
            raise outcome
        self._buffer.skip_to(outcome)
        self._offset = self._buffer.end

    def keep_up(self, added: int) -> None:
        """Tells of new output, and waits for a healthy disk that is far behind."""
        if added < self._backlog() < _BATCH:
            return  # The thread knows of earlier output, and is gathering a batch.
        with self._changed:
            self._changed.notify()
            if self._allowance > 0 and not self._is_near():
                began = time.monotonic()
                self._changed.wait_for(self._is_near, self._allowance)
                self._allowance = max(self._allowance - (time.monotonic() - began), 0)

    def finish(self) -> None:
        """Has the thread end once it has written all output so far."""
        with self._changed:
            self._until = min(self._until, self._buffer.end)
            self._changed.notify()

    def _backlog(self) -> int:
        return int(min(self._buffer.end, self._until)) - self._offset

    def _is_near(self) -> bool:
        return self._is_failing or self._backlog() <= KEPT // 2

    def _is_finishing(self) -> bool:
        return self._until != math.inf

    def _run(self) -> None:
        try:
            self._prepared.put(self._file.prepare())
        except OSError as error:
            self._prepared.put(error)
        while True:
            self._await_batch()
            is_last_try = self._is_finishing()
            if self._backlog() <= 0 or (not self._write_batch() and is_last_try):
                self._file.close()
                return

    def _await_batch(self) -> None:
        wait_for = self._changed.wait_for
        with self._changed:
            if self._is_failing:
                wait_for(self._is_finishing, _RETRY_SECONDS)
            wait_for(lambda: self._is_finishing() or self._backlog() > 0)
            wait_for(lambda: self._is_finishing() or self._backlog() >= _BATCH, _BATCH_SECONDS)

    def _write_batch(self) -> bool:
        """Returns whether the disk took it."""
        start, data = self._buffer.read(self._offset, _BATCH)
        data = data[: max(int(min(len(data), self._until - start)), 0)]
        try:
            count, is_failing = self._file.write(start, data) if data else 0, False
        except OSError:
            count, is_failing = 0, True
        with self._changed:
            self._offset, self._is_failing = start + count, is_failing
            self._allowance = min(self._allowance + count / _HEALTHY_RATE, LONGEST_WAIT)
            self._changed.notify()
        return not is_failing
