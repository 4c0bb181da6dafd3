"""The Go load generator, and the sides that it is aimed at."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.harness import COLD, TOOLS, cpu_seconds, resident_mb
from benchmarks.rows._baselines import (
    ON_CURRENT_ETCD,
    OWN_SESSION,
    child,
    plain_etcd,
    write_certificates,
)
from watchbill_server.api.listener import SERVER_OPTIONS
from watchbill_server.testing import Service

SCALE = float(os.environ.get("SCALE", 1))
"""Multiplies the numbers of members and watchers."""
_BETWEEN_CHANGES = 0.12


def scaled(count: int) -> int:
    return round(count * SCALE)


@dataclass(frozen=True)
class Side:
    """Servers under load. The generator's own cost is in none of their figures."""

    generator: "subprocess.Popen[bytes]"
    pids: Sequence[int]
    """Replicas come before their etcd."""

    def step(self, name: str, count: int) -> float:
        """Gives the seconds that it took. benchmarks/load/main.go has the steps."""
        assert self.generator.stdin and self.generator.stdout
        self.generator.stdin.write(f"{name} {count}\n".encode())
        if not (answer := self.generator.stdout.readline()):
            raise RuntimeError(f"The load generator failed in or before `{name} {count}`.")
        return float(answer)

    def cpu_seconds(self) -> float:
        self._require_load()
        return sum(cpu_seconds(pid) for pid in self.pids)

    def cpu_ms_a_change(self, listed: int, changes: int) -> float:
        """One of those listed goes and comes back, slowly enough that nothing is coalesced."""
        before = self.cpu_seconds()
        for number in range(1, changes + 1):
            self.step("list", listed - number % 2)
            time.sleep(_BETWEEN_CHANGES)
        return (self.cpu_seconds() - before) / changes * 1000

    def memory_mb(self) -> float:
        self._require_load()
        return sum(resident_mb(pid) for pid in self.pids)

    def _require_load(self) -> None:
        if self.generator.poll() is not None:
            raise RuntimeError("The load generator has failed.")


@contextlib.contextmanager
def on_watchbill(parent: Path, *, pings: bool = False) -> Iterator[Side]:
    """A fresh replica with no warm slots, and its embedded etcd."""
    with (
        Service(tempfile.mkdtemp(dir=parent), config=ON_CURRENT_ETCD + COLD) as service,
        on_replicas(service, pings=pings) as side,
    ):
        yield side


@contextlib.contextmanager
def on_replicas(*services: Service, pings: bool = False) -> Iterator[Side]:
    """Members begin on the first, and move to the last."""
    servers = ",".join(service.address for service in services)
    pids = [service.pid for service in services]
    children = [one for pid in pids for one in psutil.Process(pid).children()]
    pids += [one.pid for one in children if one.name() == "etcd"]
    flags = f"-servers={servers}", f"-ca={services[0].ca}", f"-pings={pings}"
    with _generator(*flags, token=services[0].token) as one:
        yield Side(one, pids)


@contextlib.contextmanager
def on_etcd(parent: Path) -> Iterator[Side]:
    with (
        plain_etcd(Path(tempfile.mkdtemp(dir=parent)) / "etcd") as etcd,
        _generator("-etcd", f"-servers={etcd.address}", f"-ca={etcd.ca}") as generator,
    ):
        yield Side(generator, [etcd.pid])


@contextlib.contextmanager
def on_bare_grpcio(parent: Path, *, pings: bool) -> Iterator[Side]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    write_certificates(folder)
    command = [
        sys.executable,
        "-m",
        "benchmarks.rows._bare_server",
        str(folder),
        json.dumps(SERVER_OPTIONS),
    ]
    with child(command, stdout=subprocess.PIPE, stderr=None, **OWN_SESSION) as server:
        assert server.stdout
        address = f"127.0.0.1:{int(server.stdout.readline())}"
        with _generator(f"-servers={address}", f"-ca={folder}/ca.pem", f"-pings={pings}") as one:
            yield Side(one, [server.pid])


def _generator(
    *flags: str, token: str = ""
) -> "contextlib.AbstractContextManager[subprocess.Popen[bytes]]":
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": None, "bufsize": 0}
    return child(
        [str(TOOLS / "load"), *flags], env={"WATCHBILL_TOKEN": token}, **pipes, **OWN_SESSION
    )
