"""Chooses the etcd program for a state folder, and installs one if there is none."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from watchbill._shared import address_space, programs
from watchbill_server.errors import StartupError
from watchbill_server.util.files import write_private

_OLDEST = (3, 4)
_INSTALLED_SERIES = (3, 4)
"""The newest series that conda-forge has."""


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
    try:
        return programs.installed("etcd", "{}.{}".format(*_INSTALLED_SERIES))
    except programs.AddressSpaceError as error:
        raise StartupError(f"etcd cannot be installed. {error}") from None
    except programs.InstallError as error:
        raise StartupError(
            f"There is no etcd on PATH, and it could not be installed from conda-forge "
            f"({error}). Connect to the network, put etcd 3.4 or newer on PATH, "
            "or name a running one with --etcd."
        ) from None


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
