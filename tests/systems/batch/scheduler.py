"""What the fixtures of the batch schedulers have in common."""

import os
import subprocess

from tests.support import eventually
from tests.systems.batch.machines import as_root

PATIENCE = 120
"""Seconds for anything that must happen. Only a failing test waits that long."""


class Scheduler:
    """A subclass starts its daemons, and speaks to them as a user or an administrator would."""

    has_dry_run = True

    def __init__(self, folder, machines, port):
        self.folder, self.machines, self.port = folder, machines, port
        self.env = {}
        """What its commands need in order to find it."""
        self._daemons = {}
        folder.mkdir()

    def run(self, *words, check=True, **options):
        done = subprocess.run(
            list(map(str, words)),
            env={**os.environ, **self.env},
            capture_output=True,
            text=True,
            cwd="/",
            **options,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def administer(self, *words, **options):
        with as_root():
            return self.run(*words, **options)

    def stop_controller(self):
        with as_root():
            self._daemons["controller"].terminate()
            self._daemons["controller"].wait(PATIENCE)

    def _start_daemon(self, name, command, **env):
        with as_root(), (self.folder / f"{name}.log").open("ab") as log:
            self._daemons[name] = subprocess.Popen(
                command,
                env={"PATH": os.environ["PATH"], **self.env, **env},
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _until(self, condition):
        try:
            eventually(condition, PATIENCE)
        except AssertionError as error:
            logs = (f"{log}:\n{log.read_text()[-2000:]}" for log in self.folder.glob("*.log"))
            raise RuntimeError("\n".join(logs)) from error
