"""Builds the examples as a user would, and runs them."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from tests.systems.polyglot import manual

LANGUAGES = ("go", "java", "node")
PATIENCE = 90
# For JVMs that live for seconds, this saves much of their CPU time.
QUICK_JVM = {"JDK_JAVA_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}


class Program:
    """A child process and what it prints. As a context manager, it ends with the block."""

    def __init__(self, command, **options):
        descriptor, name = tempfile.mkstemp(prefix="watchbill-output-")
        self._output = Path(name)
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=descriptor,
            stderr=descriptor,
            start_new_session=True,
            **options,
        )
        os.close(descriptor)

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def said(self, label):
        """What follows "label:" on each whole line that starts so."""
        lines = self.output.split("\n")[:-1]
        return [line.partition(":")[2].strip() for line in lines if line.startswith(f"{label}:")]

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while True:
            is_alive = self.process.poll() is None
            if result := condition():
                return result
            assert is_alive and time.monotonic() < deadline, f"{self.process}:\n{self.output}"
            time.sleep(0.05)

    def until_said(self, label, times=1):
        self.until(lambda: len(self.said(label)) >= times)
        return self.said(label)[-1]

    def until_it_sees(self, addresses):
        self.until(lambda: self.said("supervisors")[-1:] == [" ".join(sorted(addresses))])

    def wait(self):
        return self.process.wait(PATIENCE)

    def interrupt(self):
        # Not SIGINT, which a JVM ignores if it was started from a background job.
        os.killpg(self.process.pid, signal.SIGTERM)
        self.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        print(self.process.args, self.output[-2000:], sep="\n")
        self._output.unlink()


class Builds:
    """Each example is built on first use, in a folder that holds only protos/ and its sources."""

    def __init__(self, folder):
        self._folder = folder
        self._built = set()
        shutil.copytree(manual.ROOT / "protos", folder / "protos")

    def start(self, language, args, env):
        _, run = manual.example_commands(language)
        env = without_proxies(env) | QUICK_JVM
        return Program([*run, *args], cwd=self.folder(language), env=env)

    def folder(self, language):
        source, copy = (root / "examples" / language for root in (manual.ROOT, self._folder))
        if language not in self._built:
            ignored = (source / ".gitignore").read_text().replace("/", "").split()
            shutil.copytree(
                source, copy, ignore=shutil.ignore_patterns(*ignored), dirs_exist_ok=True
            )
            build, _ = manual.example_commands(language)
            done = subprocess.run(
                build,
                shell=True,
                cwd=copy,
                env=os.environ | QUICK_JVM,
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stdout + done.stderr
            self._built.add(language)
        return copy


class Examples(contextlib.ExitStack):
    """Starts examples, each with an address of its own, and ends them with the block."""

    def __init__(self, builds):
        super().__init__()
        self._builds = builds
        self._ports = itertools.count(9001)

    def start(self, language, service, app, **variables):
        address = f"127.0.0.1:{next(self._ports)}"
        env = environment(service, app) | variables
        example = self.enter_context(self._builds.start(language, [address], env))
        example.address = address
        return example

    def start_all(self, service, app, **variables):
        return [self.start(language, service, app, **variables) for language in LANGUAGES]


def environment(service, app):
    return service.env | {
        "WATCHBILL_SERVER": service.address,
        "WATCHBILL_CA": str(service.ca),
        "WATCHBILL_TOKEN": service.token,
        "WATCHBILL_APP": app,
    }


def without_proxies(env):
    return {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
