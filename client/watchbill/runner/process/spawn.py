"""Starts a command by fork and exec, which is safe only in a process with one thread."""

import errno
import os
import signal
from collections.abc import Iterable
from typing import NamedTuple

from watchbill.runner.process import cgroups, processes


class StartError(Exception):
    """The command was not started. The exit code is the one that a shell would give."""

    def __init__(self, message: str, exit_code: int = 126) -> None:
        super().__init__(message)
        self.exit_code = exit_code

    @classmethod
    def of_fork(cls, error: OSError) -> "StartError":
        return cls(
            f"no process could be made: {error.strerror}; check the host's memory and ulimit -u"
        )


class Launch(NamedTuple):
    """A command, with nothing left to decide."""

    command: list[str]
    env: dict[str, str]
    cwd: str
    cpu_limit: float
    memory_limit_bytes: int
    stop_grace: float


def spawn(launch: Launch, output: int, cgroup_doors: Iterable[str], given: int = 0) -> int:
    """Returns the pid of the command, which leads a process group of its own.

    It gets the file `given` in place of standard input.
    """
    failure_reader, failure_writer = os.pipe()
    with open(failure_reader, "rb") as failures:
        try:
            pid = os.fork()
            if pid == 0:
                try:
                    os.dup2(given, 0)
                    _become(launch, output, cgroup_doors)
                except Exception as error:
                    exit_code = error.exit_code if isinstance(error, StartError) else 126
                    message = str(error).encode(errors="replace")
                    os.write(failure_writer, bytes([exit_code]) + message)
                finally:
                    os._exit(1)
        except OSError as error:
            raise StartError.of_fork(error) from None
        finally:
            os.close(failure_writer)
        failure = failures.read()
    if failure:
        os.waitpid(pid, 0)
        raise StartError(failure[1:].decode(errors="replace"), failure[0])
    return pid


def _become(launch: Launch, output: int, cgroup_doors: Iterable[str]) -> None:
    signal.set_wakeup_fd(-1)
    # Grid Engine warns every process with USR1 and USR2. Where the job's script has them ignored,
    # they stay so, or the command would die of the warning before its TERM.
    kept = {signal.SIGKILL, signal.SIGSTOP, signal.SIGUSR1, signal.SIGUSR2}
    for number in signal.valid_signals() - kept:
        signal.signal(number, signal.SIG_DFL)
    os.setpgid(0, 0)
    processes.die_with_parent()
    os.set_blocking(output, True)  # The last incarnation may have changed that.
    os.dup2(output, 1)
    os.dup2(output, 2)
    try:
        os.chdir(launch.cwd or ".")
    except OSError as error:
        raise StartError(
            f"the cwd {launch.cwd[:300]!r} cannot be entered on {os.uname().nodename}: "
            f"{error.strerror}; create that folder there, or correct cwd"
        ) from None
    for door in cgroup_doors:
        try:
            cgroups.join(door)
        except OSError as error:
            raise StartError(
                f"the command could not join its cgroup by {door}: {error.strerror}; "
                "check how that cgroup is delegated, or ask for no cpu or memory"
            ) from None
    try:
        os.execvpe(launch.command[0], launch.command, launch.env)
    except OSError as error:
        raise StartError(
            _explain(error, launch), 127 if error.errno == errno.ENOENT else 126
        ) from None
    except ValueError as error:
        raise StartError(f"the command cannot be run: {error}; correct command or env") from None


def _explain(error: OSError, launch: Launch) -> str:
    program, host = launch.command[0], os.uname().nodename
    name = repr(program[:300])
    if error.errno != errno.ENOENT:
        cure = {
            errno.EACCES: "check that it is a file, and make it executable (chmod +x)",
            errno.ENOEXEC: "start a script with a line such as #!/bin/sh, or name its interpreter",
            errno.E2BIG: "shorten the command or env",
        }.get(error.errno or 0, "check the command")
        return f"{name} cannot be run on {host}: {error.strerror}; {cure}"
    folders = [""] if "/" in program else os.get_exec_path(launch.env)
    if any(os.path.isfile(os.path.join(folder, program)) for folder in folders):
        return (
            f"the interpreter of {name} was not found on {host}; "
            "correct its #! line, and save it with Unix line ends"
        )
    if " " in program:
        return f"{name} was not found on {host}; give the program and each argument separately"
    if "/" in program:
        where = "" if program.startswith("/") else f" in {os.getcwd()}"
        return f"{name} was not found{where} on {host}; correct its path, or set cwd"
    return (
        f"{name} was not found on {host}; install it there, or give its full path "
        f"(PATH is {os.pathsep.join(folders)[:500]})"
    )
