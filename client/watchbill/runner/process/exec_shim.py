"""Forks an exec shim: the shim's child that owns the process tree of one exec.

It has two pipes to the runner. The command writes to `output`. The exit code goes to `exit_pipe`,
as one byte, once the whole tree has ended. The runner closes its `exit_pipe` to stop the tree.
"""

import contextlib
import os
import select
import signal
from collections.abc import Iterable
from typing import NamedTuple

from watchbill.runner import exit_reasons
from watchbill.runner.process import processes, signals
from watchbill.runner.process.spawn import Launch, StartError, spawn
from watchbill.runner.process.trees import Tree

NOT_RUNNING = "the node's own command is not running; wait until the node has started"


class Pipes(NamedTuple):
    output: int
    exit_pipe: int

    def refuse(self, cause: str, exit_code: int = 126) -> None:
        """Reports that the command was not started, and closes both pipes."""
        with contextlib.suppress(BrokenPipeError):
            os.write(self.output, f"{cause}\n".encode(errors="replace")[: select.PIPE_BUF])
        self.send_exit_code(exit_code)
        self.close()

    def send_exit_code(self, exit_code: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self.exit_pipe, bytes([exit_code]))

    def close(self) -> None:
        os.close(self.output)
        os.close(self.exit_pipe)


def fork_exec_shim(launch: Launch, pipes: Pipes, procs_files: Iterable[str]) -> int:
    """Forks an exec shim, which exits as its command did, and returns its pid."""
    # Until it has a signal pipe of its own, a signal to it would read as one to the shim.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        return processes.fork(lambda: _run_exec(launch, pipes, procs_files))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _run_exec(launch: Launch, pipes: Pipes, procs_files: Iterable[str]) -> int:
    # The runner learns of the shim's death by its pipes closing, so we must not hold them.
    processes.close_files_except(*pipes)
    launch.env.pop("PMI_FD", None)
    processes.become_subreaper()
    signal_pipe = signals.SignalPipe(signal.SIGCHLD, *signals.ENDING)
    try:
        tree = Tree(spawn(launch, pipes.output, procs_files), launch.stop_grace)
    except StartError as error:
        pipes.refuse(str(error), error.exit_code)
        return error.exit_code
    while tree.poll():
        # A pipe's writing end counts as readable once its reader has gone.
        sources = [signal_pipe.fileno(), *(() if tree.is_ending else (pipes.exit_pipe,))]
        readable, _, _ = select.select(sources, [], [], tree.timeout)
        if signal_pipe.take() & signals.ENDING or pipes.exit_pipe in readable:
            tree.stop()
    assert tree.returncode is not None
    pipes.send_exit_code(exit_code := exit_reasons.exit_code(tree.returncode))
    return exit_code
