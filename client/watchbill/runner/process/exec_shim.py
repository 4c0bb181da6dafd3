"""A minder: the keeper's child that owns the tree of one further command.

It has two pipes to the runner. The command writes to `output`. The exit code goes to `verdict`, as
one byte, once nothing of the tree is left. The runner closes its end of `verdict` to end the tree.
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
    verdict: int

    def refuse(self, cause: str, exit_code: int = 126) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self.output, f"{cause}\n".encode(errors="replace")[: select.PIPE_BUF])
        self.conclude(exit_code)

    def conclude(self, exit_code: int) -> None:
        with contextlib.suppress(BrokenPipeError):
            os.write(self.verdict, bytes([exit_code]))

    def close(self) -> None:
        os.close(self.output)
        os.close(self.verdict)


def fork_exec_shim(launch: Launch, pipes: Pipes, cgroup_doors: Iterable[str]) -> int:
    """Returns the pid of the minder, which exits as its command did."""
    # Until it has a signal pipe of its own, a signal to it would read as one to the keeper.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        return processes.fork(lambda: _mind(launch, pipes, cgroup_doors))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _mind(launch: Launch, pipes: Pipes, cgroup_doors: Iterable[str]) -> int:
    # The runner learns of the keeper's death by its pipes closing, so we must not hold them.
    processes.close_files_except(*pipes)
    processes.become_subreaper()
    signal_pipe = signals.SignalPipe(signal.SIGCHLD, *signals.ENDING)
    try:
        tree = Tree(spawn(launch, pipes.output, cgroup_doors), launch.stop_grace)
    except StartError as error:
        pipes.refuse(str(error), error.exit_code)
        return error.exit_code
    while tree.tend():
        # A pipe's writing end counts as readable once its reader has gone.
        sources = [signal_pipe.fileno(), *(() if tree.is_ending else (pipes.verdict,))]
        readable, _, _ = select.select(sources, [], [], tree.timeout)
        if signal_pipe.take() & signals.ENDING or pipes.verdict in readable:
            tree.stop()
    assert tree.returncode is not None
    pipes.conclude(exit_code := exit_reasons.exit_code(tree.returncode))
    return exit_code
