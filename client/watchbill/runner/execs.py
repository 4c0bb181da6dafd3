"""Serves the current stream's Exec messages. Output waits in pipes until it is asked for."""

import contextlib
import os
import signal
from collections.abc import Callable

from watchbill.runner.log.buffer import LARGEST_CHUNK
from watchbill.runner.process.exec_shim import NOT_RUNNING, Pipes
from watchbill.runner.process.ipc import read_nowait
from watchbill.runner.process.shim import ShimClient
from watchbill.runner.v1 import runner_pb2 as pb

_MOST_AT_ONCE = 64
_Reply = Callable[[pb.AttachRequest], None]


class _Exec:
    def __init__(self, pipes: Pipes, reply: _Reply) -> None:
        self.pipes, self.reply = pipes, reply
        self.answers_owed = 0
        self._has_output = True
        self._exit_code: int | None = None

    def sources(self) -> list[int]:
        if not self.answers_owed:
            return []
        return list(self.pipes) if self._has_output else [self.pipes.exit_pipe]

    def answer(self) -> pb.ExecOutput | None:
        # The exit code first: once it is in, so is all the output.
        if self._exit_code is None and (code := read_nowait(self.pipes.exit_pipe, 1)) is not None:
            # An exec shim that gives none was killed, and its command with it.
            self._exit_code = code[0] if code else 128 + signal.SIGKILL
        if data := read_nowait(self.pipes.output, LARGEST_CHUNK):
            return pb.ExecOutput(data=data)
        self._has_output = data is None
        return None if self._exit_code is None else pb.ExecOutput(exit_code=self._exit_code)


class Execs:
    def __init__(self, shim: ShimClient, fill: Callable[[list[str]], list[str] | None]) -> None:
        """`fill` replaces placeholders, or gives None while no incarnation runs."""
        self._shim, self._fill = shim, fill
        self._open: dict[int, _Exec] = {}

    def sources(self) -> list[int]:
        """Returns the files to wait for before calling `answer`."""
        return [source for each in self._open.values() for source in each.sources()]

    def on_message(self, message: pb.Exec, reply: _Reply) -> None:
        if message.cancel:
            self._close(message.id)
        elif message.id not in self._open and (cause := self._start(message, reply)):
            refusal = pb.ExecOutput(id=message.id, data=f"{cause}\n".encode(), exit_code=126)
            reply(pb.AttachRequest(exec_output=refusal))
        else:
            self._open[message.id].answers_owed += 1

    def answer(self) -> None:
        for number, each in list(self._open.items()):
            while each.answers_owed and (output := each.answer()) is not None:
                output.id = number
                each.answers_owed -= 1
                each.reply(pb.AttachRequest(exec_output=output))
                if output.HasField("exit_code"):
                    self._close(number)
                    break

    def cancel_all(self) -> None:
        for number in list(self._open):
            self._close(number)

    def _start(self, message: pb.Exec, reply: _Reply) -> str | None:
        """Starts an exec. Returns an error message if it cannot."""
        if not message.command:
            return "the command is empty; give a program to run"
        if (command := self._fill(list(message.command))) is None:
            return NOT_RUNNING
        if len(self._open) >= _MOST_AT_ONCE:
            return f"{_MOST_AT_ONCE} further commands already run here; wait for one to end"
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            try:
                output, exit_pipe = _pipe(ours, theirs), _pipe(ours, theirs)
                self._shim.start_exec(command, Pipes(output[1], exit_pipe[1]))
            except OSError as error:
                return f"the command could not be started: {error.strerror}; check ulimit -n"
            ours.pop_all()
        self._open[message.id] = _Exec(Pipes(output[0], exit_pipe[0]), reply)
        return None

    def _close(self, number: int) -> None:
        if each := self._open.pop(number, None):
            each.pipes.close()


def _pipe(readers: contextlib.ExitStack, writers: contextlib.ExitStack) -> tuple[int, int]:
    reader, writer = os.pipe()
    readers.callback(os.close, reader)
    writers.callback(os.close, writer)
    os.set_blocking(reader, False)
    return reader, writer
