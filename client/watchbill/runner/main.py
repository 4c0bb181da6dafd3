"""Starts the runner: reads its arguments and ticket, forks the shim, and then loads grpcio."""

import binascii
import contextlib
import fcntl
import gc
import importlib
import os
import signal
import stat
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from watchbill._shared import address_space
from watchbill.runner import imports
from watchbill.runner.environment import as_set_up
from watchbill.runner.process import cgroups, processes, signals
from watchbill.runner.process.shim import ShimClient

_USAGE = """\
usage: python -m watchbill.runner TAG [--rank FIRST] [--ranks COUNT] [--job-id ID]
                                      [--ticket-file PATH] [--scratch FOLDER] [--chdir FOLDER]
                                      [--host NAME] [--wait-for FILE]
The service starts this program in each job. To start a node, use `watchbill request`."""
_OPTIONS = {"rank", "ranks", "job-id", "ticket-file", "scratch", "chdir", "host", "wait-for"}
# The address space that grpcio's and protobuf's libraries and the runner's own threads take.
_RUNNER_BYTES = 64 * 2**20
_LARGEST_TICKET = 2**22
_MOST_RANKS = 10_000


class _Arguments(NamedTuple):
    tag: str
    ranks: range
    job_id: str
    ticket_file: str | None
    scratch: str
    chdir: str | None
    host: str
    wait_for: str | None


def main() -> int:
    if sys.argv[1:] == ["--check"]:  # A job's script asks whether the runner's libraries load.
        imports.trim()
        importlib.import_module("grpc")
        importlib.import_module("watchbill.runner.loop")
        return 0
    signal.pthread_sigmask(signal.SIG_BLOCK, signals.WARNINGS)  # Until they have handlers.
    try:
        arguments = _parse(sys.argv[1:])
        ticket = _read_ticket(arguments.ticket_file)
    except (ValueError, OSError) as error:
        return _usage_error(str(error))
    _drop_inherited_files(is_one_rank=len(arguments.ranks) == 1)
    while arguments.wait_for and not _has_content(arguments.wait_for):
        time.sleep(0.1)
    if arguments.chdir:
        os.chdir(arguments.chdir if os.access(arguments.chdir, os.X_OK) else "/")
    mark = processes.job_marker(arguments.tag, arguments.job_id)
    processes.set_job_marker(mark)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, exit statuses are lost.

    def run_rank(rank: int, why_signalled: Callable[[], str]) -> int:
        ca_file = f"{arguments.scratch}/{arguments.tag}.{os.urandom(8).hex()}.pem"
        with contextlib.closing(ShimClient(cgroups.name_for(mark, rank), ca_file)) as shim:
            return _run(arguments, rank, ticket, shim, ca_file, why_signalled)

    if len(arguments.ranks) == 1:
        return run_rank(arguments.ranks[0], lambda: "")

    from watchbill.runner.rank_launcher import Launcher

    return Launcher().run(arguments.ranks, run_rank)


def _run(
    arguments: _Arguments,
    rank: int,
    ticket_bytes: bytes,
    shim: ShimClient,
    ca_file: str,
    why_signalled: Callable[[], str],
) -> int:
    signal_pipe = signals.SignalPipe(*signals.ENDING, *signals.WARNINGS)
    job_env = as_set_up(os.environ)
    if not address_space.economize(_RUNNER_BYTES):
        print(f"watchbill runner: cannot start. {address_space.advice()}", file=sys.stderr)
        return 1
    imports.trim()

    importlib.import_module("grpc")  # Here, so that a failure ends the job.
    from google.protobuf.message import DecodeError

    from watchbill._shared import features
    from watchbill.runner.launch_spec import Preparer
    from watchbill.runner.loop import Loop
    from watchbill.runner.v1 import runner_pb2 as pb

    try:
        ticket = pb.Ticket.FromString(ticket_bytes)
    except DecodeError:
        return _usage_error("the ticket is damaged")
    if not ticket.credential or not (ticket.servers or ticket.client_file):
        return _usage_error("the ticket is empty or incomplete")
    hello = pb.Hello(
        runner_id=os.urandom(16).hex(),
        rank=rank,
        job_id=arguments.job_id,
        host=arguments.host,
        features=sorted(features.declared(pb.DESCRIPTOR)),
    )
    gc.freeze()
    gc.enable()
    preparer = Preparer(ticket, job_env, ca_file)
    return Loop(ticket, hello, shim, preparer, signal_pipe, why_signalled).run()


def _parse(words: list[str]) -> _Arguments:
    """Parses the arguments. Not with argparse, which would take memory in the shim as well."""
    if not words or words[0].startswith("-") or "/" in words[0]:
        raise ValueError("the first argument must be the job's tag")
    options = dict(zip(words[1::2], words[2::2], strict=False))
    if len(words) % 2 == 0 or options.keys() - {f"--{name}" for name in _OPTIONS}:
        raise ValueError(f"{' '.join(words[1:])!r} is not a list of options, each with its value")
    rank = options.get("--rank", "0")
    if not rank.isdecimal() or int(rank) >= 2**31 - _MOST_RANKS:
        raise ValueError(f"--rank {rank!r} is not a rank; give a whole number from 0")
    count = options.get("--ranks", "1")
    if not count.isdecimal() or not 1 <= int(count) <= _MOST_RANKS:
        raise ValueError(f"--ranks {count!r} is not a count; give one from 1 to {_MOST_RANKS}")
    return _Arguments(
        tag=words[0],
        ranks=range(int(rank), int(rank) + int(count)),
        job_id=options.get("--job-id") or str(os.getpid()),
        ticket_file=options.get("--ticket-file"),
        scratch=os.path.abspath(options.get("--scratch") or os.environ.get("TMPDIR") or "/tmp"),
        chdir=options.get("--chdir"),
        host=options.get("--host") or os.uname().nodename,
        wait_for=options.get("--wait-for"),
    )


def _read_ticket(path: str | None) -> bytes:
    if path is None and os.isatty(0):
        raise ValueError("there is no ticket on standard input")
    with open(0 if path is None else path, "rb", closefd=path is not None) as file:
        try:
            return binascii.a2b_base64(file.read(_LARGEST_TICKET))
        except binascii.Error:
            raise ValueError("the ticket is not base64") from None


def _has_content(path: str) -> bool:
    try:
        return os.path.getsize(path) > 0
    except FileNotFoundError:
        return False


def _drop_inherited_files(*, is_one_rank: bool) -> None:
    """Closes the files that a command would inherit, and puts /dev/null on standard input."""
    while (null := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass
    os.dup2(null, 0)
    # An MPI library reaches srun through this socket. It is moved past a setup script's own files.
    pmi, kept = os.environ.pop("PMI_FD", ""), []
    with contextlib.suppress(OSError, ValueError, OverflowError):
        if is_one_rank and stat.S_ISSOCK(os.fstat(int(pmi)).st_mode):
            kept.append(fcntl.fcntl(int(pmi), fcntl.F_DUPFD, 10))
            os.environ["PMI_FD"] = str(kept[0])
    processes.close_files_except(*kept)


def _usage_error(problem: str) -> int:
    print(f"watchbill runner: {problem}\n{_USAGE}", file=sys.stderr)
    return 2
