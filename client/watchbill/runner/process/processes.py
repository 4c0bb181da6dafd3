"""Finds a job's processes in /proc, and signals them without ever hitting a reused pid."""

import contextlib
import ctypes
import errno
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
# Called by number, since many builds of Python lack signal.pidfd_send_signal.
_SYS_PIDFD_SEND_SIGNAL = 424
_RLIMIT_LOCKS = 10

_libc = ctypes.CDLL(None, use_errno=True)
_fork_holding_gil = ctypes.PyDLL(None, use_errno=True).fork


class Process(NamedTuple):
    """Identifies a process by its pid and start time, which together are never reused."""

    pid: int
    started: int
    parent: int
    is_dead: bool


def all_pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def read_proc(path: str, folder: int | None = None) -> bytes:
    """Reads the start of a file in /proc. Returns b"" if the process is gone or hidden."""
    try:
        file = os.open(path, os.O_RDONLY, dir_fd=folder)
        try:
            return os.read(file, 2**14)
        finally:
            os.close(file)
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def find(pid: int) -> Process | None:
    return _parse_stat(pid, read_proc(f"/proc/{pid}/stat"))


def _parse_stat(pid: int, stat: bytes) -> Process | None:
    if not stat:
        return None
    fields = stat.rpartition(b")")[2].split()
    # A process whose first thread has left shows as a zombie while its other threads run.
    is_dead = fields[0] in b"ZX" and int(fields[17]) <= 1
    return Process(pid, started=int(fields[19]), parent=int(fields[1]), is_dead=is_dead)


def descendants() -> list[Process]:
    """Lists this process's descendants, parents first."""
    children: dict[int, list[Process]] = {}
    for process in filter(None, map(find, all_pids())):
        children.setdefault(process.parent, []).append(process)
    found = children.pop(os.getpid(), [])
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return found


def send(process: Process, *signals: int) -> None:
    """Sends the signals, unless the process is gone or is not ours to signal."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        # An open folder of /proc stays tied to its process, and serves as a pidfd.
        folder = os.open(f"/proc/{process.pid}", os.O_RDONLY | os.O_DIRECTORY)
        try:
            current = _parse_stat(process.pid, read_proc("stat", folder))
            if current is None or current.started != process.started:
                return
            for number in signals:
                failed = _libc.syscall(_SYS_PIDFD_SEND_SIGNAL, folder, int(number), None, 0)
                if failed and ctypes.get_errno() != errno.ESRCH:
                    # Linux before 5.1, or a sandbox that forbids the call.
                    os.kill(process.pid, number)
        finally:
            os.close(folder)


def bare_fork() -> int:
    """Forks a process that has one thread, and returns 0 in the child.

    `os.fork` also repairs the state of other threads. With none, that only copies half a megabyte.
    """
    if (pid := int(_fork_holding_gil())) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return pid


def fork(main: Callable[[], int]) -> int:
    """Runs `main` in a child, which exits with its result, or with 1. Returns the child's pid."""
    if pid := bare_fork():
        return pid
    exit_code = 1
    try:
        exit_code = main()
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(exit_code)


def reap(
    note: Callable[[resource.struct_rusage], None] = lambda _: None,
) -> tuple[dict[int, int], bool]:
    """Returns the wait statuses of the children that have ended, and whether any are left."""
    statuses: dict[int, int] = {}
    while True:
        try:
            pid, status, used = os.wait4(-1, os.WNOHANG)
        except ChildProcessError:
            return statuses, False
        if pid == 0:
            return statuses, True
        statuses[pid] = status
        note(used)


def kill_descendants() -> None:
    """Kills and reaps this subreaper's descendants, until none is left."""
    pause = 0.002
    while reap()[1]:
        for process in descendants():
            send(process, signal.SIGKILL)
        time.sleep(pause)
        pause = min(pause * 2, 1.0)


def close_files_except(*kept: int) -> None:
    """Closes every file but these, and standard input, output and error."""
    for file in {int(name) for name in os.listdir("/proc/self/fd")} - {0, 1, 2, *kept}:
        with contextlib.suppress(OSError):  # One of them was the listing's own.
            os.close(file)


def become_subreaper() -> None:
    """Makes orphaned descendants our children, so that none can leave our tree."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if _libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def job_marker(tag: str, job_id: str) -> int:
    """Hashes a job to a 63-bit number, with FNV-1a, which spares importing hashlib."""
    digest = 0xCBF29CE484222325
    for byte in os.fsencode(f"{tag} {job_id}"):
        digest = (digest ^ byte) * 0x100000001B3 % 2**64
    return 2**62 | digest >> 2


def set_job_marker(mark: int) -> None:
    """Marks this process and all that descend from it, so that they are found if we are killed.

    The mark is the soft limit on file locks, which Linux keeps but has not enforced since 2.4.
    Unlike a session or a variable, it survives setsid, `env -i` and a change of process title.
    """
    with contextlib.suppress(ValueError):  # The site has set a hard limit.
        resource.setrlimit(_RLIMIT_LOCKS, (mark, resource.getrlimit(_RLIMIT_LOCKS)[1]))


def marked(marks: set[int]) -> Iterator[tuple[int, Process]]:
    """Yields the live processes that have one of these job markers."""
    for pid in all_pids():
        # Read again after `find`, so that the mark and the start time are of one process.
        if (mark := _mark_of(pid)) in marks:
            process = find(pid)
            if process and not process.is_dead and _mark_of(pid) == mark:
                yield mark, process


def _mark_of(pid: int) -> int:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[0]
    except (ProcessLookupError, PermissionError):
        return 0
