"""Starts the runner inside a pod, as the `__main__.py` of the archive that holds it.

It runs on the image's Python, so even an old one must get as far as being told so.
"""

import importlib.util
import os
import runpy
import sys

UNUSABLE_IMAGE = 78
_OLDEST_PYTHON = (3, 10)
_NEEDED = ["grpcio>=1.62", "protobuf>=4.25"]


def _has_packages() -> bool:
    """Looks for grpcio and protobuf. Importing grpcio must wait until the runner has forked."""
    try:
        return all(map(importlib.util.find_spec, ["grpc", "google.protobuf.internal.builder"]))
    except ImportError:
        return False


def _install_packages(folder: str) -> bool:
    """Installs the runner's packages in `folder`, leaving the image's Python unchanged."""
    import subprocess

    flags = "--quiet --no-cache-dir --disable-pip-version-check --only-binary=:all: --retries=1"
    command = [sys.executable, "-m", "pip", "install", *flags.split(), "--target", folder, *_NEEDED]
    if subprocess.call(command, env={**os.environ, "TMPDIR": os.path.dirname(folder)}):
        return False
    sys.path.insert(1, folder)
    for name in [name for name in sys.modules if name.partition(".")[0] == "google"]:
        del sys.modules[name]
    return True


def _what_is_lacking() -> str:
    if sys.version_info < _OLDEST_PYTHON:
        return f"it has Python {sys.version.split()[0]}; use an image with 3.10 or newer"
    scratch = sys.argv[sys.argv.index("--scratch") + 1]
    if _has_packages() or _install_packages(f"{scratch}/packages"):
        return ""
    return "it lacks grpcio or protobuf, and pip could not install them; add them to the image"


if __name__ == "__main__":
    lacking = _what_is_lacking()
    if lacking:
        print(f"watchbill: the runner cannot start in this image: {lacking}", file=sys.stderr)
        sys.exit(UNUSABLE_IMAGE)
    runpy.run_module("watchbill.runner", run_name="__main__")
