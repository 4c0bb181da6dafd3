"""Chooses the etcd program for a state folder, and installs one if there is none."""

import json
import logging
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs
from filelock import FileLock

from watchbill._shared import address_space
from watchbill_server.errors import StartupError
from watchbill_server.util.files import write_private

log = logging.getLogger(__name__)

_OLDEST = (3, 4)
_INSTALLED_SERIES = (3, 4)
"""The newest series that conda-forge has."""
_INSTALL_TIMEOUT = 600

# In a process of its own, so that the solver's memory and threads do not stay with the service.
_INSTALL = """
import asyncio, os, sys, rattler
async def main(spec, prefix):
    await rattler.install(await rattler.solve(["conda-forge"], [spec]), prefix, show_progress=False)
    os._exit(0)
asyncio.run(main(*sys.argv[1:]))
"""


def choose_etcd(record_file: Path, configured: Path | None) -> Path:
    """Picks the etcd to run. Only a configured one may move the data to another minor version."""
    recorded = json.loads(record_file.read_text()) if record_file.exists() else None
    if configured:
        program = configured
    elif recorded:
        program = _same_series(recorded["version"], recorded["program"])
    else:
        on_path = shutil.which("etcd")
        usable = on_path and _series(_version(Path(on_path))) >= _OLDEST
        program = Path(on_path) if on_path and usable else installed_etcd()
    version = _version(program)
    if _series(version) < _OLDEST:
        raise StartupError(
            f"{program} does not run as etcd 3.4 or newer. Correct program under [etcd]."
        )
    if recorded:
        _check_upgrade(recorded["version"], version)
    write_private(record_file, json.dumps({"version": version, "program": str(program.absolute())}))
    return program.absolute()


def installed_etcd() -> Path:
    """Returns conda-forge's etcd, installed in the user's cache on first use, with etcdctl."""
    prefix = platformdirs.user_cache_path("watchbill") / "etcd-{}.{}".format(*_INSTALLED_SERIES)
    complete = prefix / ".complete"
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (complete.exists() and (prefix / "bin" / "etcd").exists()):
            shutil.rmtree(prefix, ignore_errors=True)
            log.info("Installing etcd from conda-forge into %s. This happens once.", prefix)
            if problem := _install("etcd {}.{}.*".format(*_INSTALLED_SERIES), prefix):
                shutil.rmtree(prefix, ignore_errors=True)
                raise StartupError(
                    f"There is no etcd on PATH, and it could not be installed from conda-forge "
                    f"({problem}). Connect to the network, put etcd 3.4 or newer on PATH, "
                    "or name a running one with --etcd."
                )
            complete.touch()
    return prefix / "bin" / "etcd"


def _install(spec: str, prefix: Path) -> str:
    """Installs etcd, and returns what went wrong, or nothing."""
    command = [sys.executable, "-c", _INSTALL, spec, str(prefix)]
    try:
        done = subprocess.run(
            command,
            cwd="/",
            env=os.environ | address_space.thrifty_variables(),
            capture_output=True,
            text=True,
            timeout=_INSTALL_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        return f"no result after {_INSTALL_TIMEOUT} s"
    if done.returncode == 0:
        return ""
    if address_space.is_exhausted(done.stderr):
        raise StartupError(f"etcd cannot be installed. {address_space.advice()}")
    return (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1].strip()


def _same_series(version: str, last_program: str) -> Path:
    for candidate in (last_program, shutil.which("etcd")):
        if candidate and _series(_version(Path(candidate))) == _series(version):
            return Path(candidate)
    if _series(version) == _INSTALLED_SERIES:
        return installed_etcd()
    raise StartupError(
        f"The state folder's data belongs to etcd {version}, and no etcd of that series is on PATH "
        f"or at {last_program}. Put one on PATH, or set program under [etcd] to upgrade the data."
    )


def _check_upgrade(old: str, new: str) -> None:
    major, minor = _series(old)
    if _series(new) not in ((major, minor), (major, minor + 1)):
        raise StartupError(
            f"The state folder's data belongs to etcd {old}, which etcd {new} cannot take over. "
            f"Set program under [etcd] to a {major}.{minor} or {major}.{minor + 1} release."
        )


def _version(program: Path) -> str:
    """Returns a program's etcd version, or 0.0.0 if it does not run as etcd."""
    try:
        done = subprocess.run(
            [program, "--version"], capture_output=True, text=True, errors="replace", timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return "0.0.0"
    if address_space.is_exhausted(done.stderr):
        raise StartupError(f"{program} cannot start. {address_space.advice()}")
    match = re.search(r"etcd Version: (\d+\.\d+\.\d+)", done.stdout)
    return match[1] if match else "0.0.0"


def _series(version: str) -> tuple[int, int]:
    major, minor, _ = version.split(".")
    return int(major), int(minor)
