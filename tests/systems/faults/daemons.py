"""A process on one host, which is started again when it dies, as under systemd."""

import contextlib
import os
import signal
import subprocess
import threading

import psutil

from tests.systems.faults.network import on


class Daemon:
    def __init__(self, host, command, folder, env=None, name=None):
        self.host = host
        self.command = command
        self.exits = []
        """The status of each run that has ended, and what that run printed."""
        self._log = folder / f"{name or host}.log"
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("WATCHBILL_")}
        self._env = {**inherited, **(env or {})}
        self._lock = threading.RLock()
        self._process = None
        self._wanted = False
        self._log_start = 0

    @property
    def pid(self):
        process = self._process
        return process and process.pid

    @property
    def is_frozen(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return bool(pid := self.pid) and psutil.Process(pid).status() == psutil.STATUS_STOPPED

    def said(self):
        """What the present run has printed."""
        return self._log.read_bytes()[self._log_start :].decode(errors="replace")

    def start(self):
        with self._lock:
            self._wanted = True
            self.revive()

    def revive(self):
        with self._lock:
            if self._process and self._process.poll() is not None:
                self.exits.append((self._process.returncode, self.said()))
                self._process, self._log_start = None, self._log.stat().st_size
            if self._wanted and not self._process:
                with self._log.open("ab") as log:
                    self._process = subprocess.Popen(
                        on(self.host, *self.command),
                        env=self._env,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        start_new_session=True,
                    )

    def stop(self):
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def freeze(self):
        self._send(signal.SIGSTOP)

    def thaw(self):
        self._send(signal.SIGCONT)

    def _send(self, number):
        with self._lock:
            if self._process:
                self._process.send_signal(number)

    def _end(self, number):
        with self._lock:
            self._wanted, process = False, self._process
            self._send(number)
            self.thaw()
        if process:
            process.wait(timeout=120)
        self.revive()
