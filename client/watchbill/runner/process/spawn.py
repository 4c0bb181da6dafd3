"""Starts a command by fork and exec, which is safe only in a process with one thread."""

import errno
import os
import signal
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from watchbill.runner.process import cgroups, processes
from watchbill.runner.process.signals import raw

STOP_GRACE = 10.0
_SIGNALS = raw.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_DEFAULT, _IGNORE = raw.SIG_DFL, raw.SIG_IGN


class StartError(Exception):
    """Says why a command was not started, with the exit code that a shell would give."""

    def __init__(self, message: str, exit_code: int = 126) -> None:
        super().__init__(message)
        self.exit_code = exit_code

    @classmethod
    def of_fork(cls, error: OSError) -> "StartError":
        return cls(
            f"no process could be made: {error.strerror}; check the host's memory and ulimit -u"
        )

    @classmethod
    def of_exec(cls, number: int, program: str, env: Mapping[str, str]) -> "StartError":
        return cls(_explain(number, program, env), 127 if number == errno.ENOENT else 126)


class Launch(NamedTuple):
    """Describes a command to start, with its placeholders and defaults resolved."""

    command: list[str]
    env: dict[str, str]
    cwd: str = ""
    cpu_limit: float = 0
    memory_limit_bytes: int = 0
    stop_grace: float = STOP_GRACE
    warn_signal: int = 0
    ignored_signals: tuple[int, ...] = ()


def spawn(
    launch: Launch, output: int | None = None, procs_files: Iterable[str] = (), stdin: int = 0
) -> int:
    """Starts the command, and returns its pid. Raises StartError if it cannot be run.

    With an `output`, the command writes there and leads a process group of its own. With none, it
    keeps this process's group, folder, files and ignored signals, and so its terminal.
    """
    # The child copies each page that it touches, so all that can be is worked out here.
    handlers, path = _signal_changes(launch, keep_ignored=output is None), _on_path(launch)
    failure_reader, failure_writer = os.pipe()
    with open(failure_reader, "rb", buffering=0) as failures:
        try:
            pid = processes.bare_fork()
            if pid == 0:
                try:
                    signal.set_wakeup_fd(-1)
                    for number, handler in handlers:
                        raw.signal(number, handler)
                    processes.die_with_parent()
                    if output is not None:
                        _isolate(launch, output, procs_files, stdin)
                    _exec(path, launch)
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


def _signal_changes(launch: Launch, *, keep_ignored: bool) -> list[tuple[int, int]]:
    """Lists the signals whose handlers the command must not inherit, with those that it gets."""
    changes = []
    for number in _SIGNALS:
        handler = raw.getsignal(number)
        # Python itself ignores these two.
        if keep_ignored and handler == _IGNORE and number not in (signal.SIGPIPE, signal.SIGXFSZ):
            continue
        # A shell cannot trap a signal that it found ignored.
        is_ignored = number in launch.ignored_signals and number != launch.warn_signal
        if handler != (wanted := _IGNORE if is_ignored else _DEFAULT):
            changes.append((number, wanted))
    return changes


def _on_path(launch: Launch) -> str:
    """Returns the first file on the PATH that may be the program, or else its bare name."""
    program = launch.command[0]
    for folder in launch.env.get("PATH", "").split(os.pathsep):
        if "/" in program or "\0" in program + folder or not folder.startswith("/"):
            break
        if os.access(path := f"{folder}/{program}", os.X_OK) and os.path.isfile(path):
            return path
    return program


def _isolate(launch: Launch, output: int, procs_files: Iterable[str], stdin: int) -> None:
    """Gives this process the command's own process group, files, folder and cgroups."""
    os.setpgid(0, 0)
    os.dup2(stdin, 0)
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
    for procs_file in procs_files:
        try:
            cgroups.join(procs_file)
        except OSError as error:
            raise StartError(
                f"the command could not join its cgroup by {procs_file}: {error.strerror}; "
                "check how that cgroup is delegated, or ask for no cpu or memory"
            ) from None


def _exec(path: str, launch: Launch) -> None:
    try:
        os.execvpe(path, launch.command, launch.env)
    except OSError as error:
        raise StartError.of_exec(error.errno or 0, launch.command[0], launch.env) from None
    except ValueError as error:
        raise StartError(f"the command cannot be run: {error}; correct command or env") from None


def _explain(number: int, program: str, env: Mapping[str, str]) -> str:
    name, host = repr(program[:300]), os.uname().nodename
    if number != errno.ENOENT:
        hint = {
            errno.EACCES: "check that it is a file, and make it executable (chmod +x)",
            errno.ENOEXEC: "start a script with a line such as #!/bin/sh, or name its interpreter",
            errno.E2BIG: "shorten the command or env",
        }.get(number, "check the command")
        return f"{name} cannot be run on {host}: {os.strerror(number)}; {hint}"
    folders = [""] if "/" in program else os.get_exec_path(env)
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
