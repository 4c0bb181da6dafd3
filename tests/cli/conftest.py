import json
import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from tests import forkserver
from tests.services import ForkedService
from tests.support import eventually
from watchbill.cli import main

WATCHBILL = [sys.executable, "-m", "watchbill"]
PRETEND_CLUSTERS = """
default_queue = "hpc/main"
[clusters.hpc]
driver = "dummy"
hosts = 2
[clusters.hpc.queues.main]
max_cpu = 4
max_walltime = "1h"
total_nodes = 3
[clusters.slow]
driver = "dummy"
start_delay = "1h"
[clusters.strict]
driver = "dummy"
refuse_every = 1
"""


class Background(subprocess.Popen):
    """A command whose output goes to files, so that a test can read it while it runs."""

    def __init__(self, args, stem, **options):
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        with self._out.open("w") as out, self._err.open("w") as err:
            super().__init__(
                args,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
                **options,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    def says(self, text):
        eventually(lambda: text in self.out + self.err)

    def ends(self):
        status = self.wait(30)
        assert "Traceback" not in self.err
        return status


class Cli:
    """Runs commands: to their end in a fork, or with `start` in a new Python."""

    def __init__(self, env, folder):
        self.env, self.folder, self.started = dict(env), folder, []

    def __call__(self, *args, status=0, env=None, text=True):
        done = forkserver.run(args, env=self.env | (env or {}), cwd=self.folder, text=text)
        assert "Traceback" not in str(done.stderr)
        assert done.returncode == status, done.stderr
        return done

    def json(self, *args, **options):
        end = args.index("--") if "--" in args else len(args)
        done = self(*args[:end], "--json", *args[end:], **options)
        return [json.loads(line) for line in done.stdout.splitlines()]

    def start(self, *args, env=None):
        stem = self.folder / f"command-{len(self.started)}"
        env = self.env | (env or {})
        self.started.append(Background([*WATCHBILL, *args], stem, env=env, cwd=self.folder))
        return self.started[-1]


@pytest.fixture
def cli_for(tmp_path):
    made = []

    def make(env):
        # Unbuffered output would hide a missing flush.
        made.append(Cli({k: v for k, v in env.items() if k != "PYTHONUNBUFFERED"}, tmp_path))
        return made[-1]

    yield make
    for process in (process for cli in made for process in cli.started):
        process.kill()
        process.wait()


@pytest.fixture
def cli(cli_for, service):
    return cli_for(service.env)


@pytest.fixture
def cli_alone(cli_for, tmp_path):
    """The command line with no service to find."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("WATCHBILL_")}
    return cli_for(env | {"WATCHBILL_STATE_DIR": str(tmp_path / "no-state")})


@pytest.fixture(scope="session")
def pretend(tmp_path_factory):
    with ForkedService(tmp_path_factory.mktemp("pretend"), config=PRETEND_CLUSTERS) as service:
        yield service


@pytest.fixture
def call(service):
    """The command line inside this process, where a process of its own would prove no more."""

    def call(*args, status=0, env=service.env):
        ours = {name: env.get(name) for name in {*os.environ, *env} if "WATCHBILL_" in name}
        result = CliRunner().invoke(main, args, env=ours, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]
