"""Runs the service and the command line of either release. Only their public surface is used."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import psutil

from watchbill_server.testing import Service

OLD = str(Path(__file__).parents[3] / ".envs/release-0.1.0/bin/python")
NEW = sys.executable


class Replica(Service):
    """Starts as the release that `python` has installed."""

    def __init__(self, python, folder, **options):
        super().__init__(folder, **options)
        self.python = python

    def start(self):
        with mock.patch.object(sys, "executable", self.python):
            return super().start()

    def run(self, python, *args, **env):
        done = subprocess.run(
            [python, *map(str, args)],
            env=self.env | env,
            cwd=self.state_dir.parent,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def cli(self, python, *args):
        return self.run(python, "-m", "watchbill", *args)

    def json(self, python, command, *args):
        lines = self.cli(python, *command.split(), "--json", *args).splitlines()
        return [json.loads(line) for line in lines]


def runner_of(node):
    """The Python of the runner that a node's command descends from."""
    commands = (parent.cmdline() for parent in psutil.Process(node.pid).parents())
    return next(words[0] for words in commands if "watchbill.runner" in " ".join(words))


def processes(client):
    """What would differ if a node were restarted, replaced or stopped."""
    return {
        node.id: (node.state, node.incarnation, node.pid, node.job_id, node.address)
        for node in client.list_nodes(include_ended=True)
    }
