"""Installs the programs that watchbill runs, etcd and Caddy, and ties them to its own process."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

from watchbill._shared import address_space

log = logging.getLogger(__name__)
log.setLevel(logging.INFO)

_INSTALL_TIMEOUT = 600

# In a process of its own, so that the solver's memory and threads do not stay with the caller.
_INSTALL = """
import asyncio, os, sys, rattler
async def main(spec, prefix):
    await rattler.install(await rattler.solve(["conda-forge"], [spec]), prefix, show_progress=False)
    os._exit(0)
asyncio.run(main(*sys.argv[1:]))
"""
# preexec_fn could ask for the same, but is unsafe beside gRPC.
_DIE_WITH_PARENT = """
import ctypes, os, sys
ctypes.CDLL(None).prctl(1, 9)  # PR_SET_PDEATHSIG, SIGKILL
if os.getppid() == int(sys.argv[1]):
    os.execv(sys.argv[2], sys.argv[2:])
"""


class InstallError(Exception):
    """Holds what the installer said last."""


class AddressSpaceError(InstallError):
    """`ulimit -v` left the installer too little."""


def installed(name: str, series: str, versions: str = "") -> Path:
    """Returns conda-forge's build of a program, installed in the user's cache on first use.

    `versions` narrows the series, as in ">=2.11.2,<2.12". This needs the proxy or server extra.
    """
    import platformdirs
    from filelock import FileLock

    prefix = platformdirs.user_cache_path("watchbill") / f"{name}-{series}"
    program, complete = prefix / "bin" / name, prefix / ".complete"
    # With no lock, so that a cache which cannot be written to, as in an image, still serves.
    if complete.exists() and program.exists():
        return program
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{prefix}.lock"):
            if not (complete.exists() and program.exists()):
                shutil.rmtree(prefix, ignore_errors=True)
                log.info("Installing %s from conda-forge into %s. This happens once.", name, prefix)
                try:
                    _install(f"{name} {versions or f'{series}.*'}", prefix)
                except InstallError:
                    shutil.rmtree(prefix, ignore_errors=True)
                    raise
                complete.touch()
    except OSError as error:
        raise InstallError(f"{error}; set XDG_CACHE_HOME to a folder of your own") from None
    return program


def dying_with_us(program: Path) -> list[str]:
    """Returns a command for a program that Linux kills when the thread that started it ends."""
    return [sys.executable, "-I", "-S", "-c", _DIE_WITH_PARENT, str(os.getpid()), str(program)]


def bare_environment() -> dict[str, str]:
    """Returns the variables for such a command. Any other could change what the program does."""
    # A Python from an environment module may not start without it.
    libraries = {name: os.environ[name] for name in {"LD_LIBRARY_PATH"} & os.environ.keys()}
    return libraries | address_space.thrifty_variables()


def _install(spec: str, prefix: Path) -> None:
    try:
        done = subprocess.run(
            [sys.executable, "-c", _INSTALL, spec, str(prefix)],
            cwd="/",
            env=os.environ | address_space.thrifty_variables(),
            capture_output=True,
            text=True,
            timeout=_INSTALL_TIMEOUT,
        )
    except subprocess.TimeoutExpired:
        raise InstallError(f"no result after {_INSTALL_TIMEOUT} s") from None
    if done.returncode == 0:
        return
    if address_space.is_exhausted(done.stderr):
        raise AddressSpaceError(address_space.advice())
    said = done.stderr.strip() or f"exit status {done.returncode}"
    raise InstallError(said.splitlines()[-1].strip())
