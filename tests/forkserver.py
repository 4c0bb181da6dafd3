"""Runs `python -m watchbill` in a fork of a process that has already done the slow imports.

Imports are nine tenths of what a command or a service's start costs. A fork is still a process of
its own, with its own environment, signals and exit. It cannot show what happens while Python
starts, and /proc gives the fork server's command line and environment for it.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import os
import pickle
import runpy
import select
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

_PRELOADED = [
    "click",
    "importlib.metadata",
    "platformdirs",
    "rich.console",
    "rich.table",
    "uvloop",
    "watchbill._client",
    "watchbill_server.drivers.dummy",
    "watchbill_server.drivers.local",
    "watchbill_server.replica.main",
]
_READ_AT_STARTUP = ("PYTHON", "LANG", "LC_", "LD_", "MALLOC_", "GRPC_", "TZ")
# A fork's output is always buffered, and gRPC reads its verbosity at the first channel.
_HARMLESS = {"PYTHONUNBUFFERED", "GRPC_VERBOSITY"}
_MAX_REQUEST = 2**17


def _startup_variables(env):
    return {k: v for k, v in env.items() if k.startswith(_READ_AT_STARTUP) and k not in _HARMLESS}


_SERVER_ENV = {k: v for k, v in os.environ.items() if k not in _HARMLESS}


def spawn(args, *, env, cwd, stdout, stderr):
    """Starts `watchbill ARGS` in a new session: a fork, unless `env` changes how Python starts."""
    if _startup_variables(env) == _startup_variables(_SERVER_ENV):
        return _Fork(args, env, cwd, stdout, stderr)
    return subprocess.Popen(
        [sys.executable, "-m", "watchbill", *args],
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        start_new_session=True,
    )


def run(args, *, env, cwd, text=True, timeout=60):
    """Like subprocess.run with capture_output, through `spawn`."""
    (out, out_end), (err, err_end) = os.pipe(), os.pipe()
    mode = "r" if text else "rb"
    with open(out, mode) as stdout, open(err, mode) as stderr, ThreadPoolExecutor(2) as pool:
        with open(out_end, "wb") as to_stdout, open(err_end, "wb") as to_stderr:
            process = spawn(args, env=env, cwd=cwd, stdout=to_stdout, stderr=to_stderr)
        outputs = [pool.submit(stream.read) for stream in (stdout, stderr)]
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, status, *(one.result() for one in outputs))


class _Fork:
    """The part of subprocess.Popen that the tests use."""

    def __init__(self, args, env, cwd, stdout, stderr):
        self.args, self.returncode = [os.fspath(arg) for arg in args], None
        self._replies, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            request = pickle.dumps((self.args, dict(env), os.fspath(cwd)))
            assert len(request) <= _MAX_REQUEST
            files = [theirs.fileno(), stdout.fileno(), stderr.fileno()]
            socket.send_fds(_server(), [request], files)
        self.pid = self._reply()

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.wait(0)
        return self.returncode

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._replies], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            self.returncode = self._reply()
            self._replies.close()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _reply(self):
        reply = self._replies.recv(32)
        assert reply, "The fork server has failed. Its stderr says why."
        return int(reply)


@functools.cache
def _server():
    """Starts this process's fork server, which ends when the returned socket is closed."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        process = subprocess.Popen(
            [sys.executable, __file__],
            env=_SERVER_ENV,
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )
    atexit.register(process.wait)
    atexit.register(ours.shutdown, socket.SHUT_RDWR)
    return ours


def _serve():
    """Forks for each request. Returns only in a fork, with that request."""
    for name in _PRELOADED:
        importlib.import_module(name)
    assert "watchbill.cli" not in sys.modules, "it would keep this process's environment"
    assert len(os.listdir("/proc/self/task")) == 1, "threads do not survive a fork"
    gc.freeze()
    with socket.socket(fileno=os.dup(0)) as requests:
        while (message := socket.recv_fds(requests, _MAX_REQUEST, 3))[0]:
            request, files, *_ = message
            if os.fork() == 0:
                return request, files
            for file in files:
                os.close(file)
            _reap()
    _reap()
    os._exit(0)


def _reap():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _run_and_report(request, files):
    """Forks once more: the child runs the command, and the parent sends its pid and its status."""
    replies, stdout, stderr = files
    if pid := os.fork():
        try:
            os.close(stdout)
            os.close(stderr)
            os.write(replies, b"%d" % pid)
            os.write(replies, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
        finally:
            os._exit(0)
    args, env, cwd = pickle.loads(request)
    os.setsid()
    os.chdir(cwd)
    stdin = os.open(os.devnull, os.O_RDONLY)
    for number, file in enumerate((stdin, stdout, stderr)):
        os.dup2(file, number)
    for file in (stdin, *files):
        os.close(file)
    # The old streams remember what kind of file they were opened on.
    for name, number, buffering in (("stdout", 1, -1), ("stderr", 2, 1)):
        old = getattr(sys, name)
        new = open(number, "w", buffering, old.encoding, old.errors, closefd=False)  # noqa: SIM115
        vars(sys).update({name: new, f"__{name}__": new})
    os.environ.clear()
    os.environ.update(env)
    sys.argv[1:] = args
    runpy.run_module("watchbill", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    del sys.path[0]  # This folder.
    _run_and_report(*_serve())
