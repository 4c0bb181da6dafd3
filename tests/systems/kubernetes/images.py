"""Makes image archives from this machine's files, since the tests pull nothing.

As a program, it writes the image of a conda environment's Python:
images.py PREFIX ARCHIVE NAME [FOLDER OF PACKAGES]
"""

import hashlib
import io
import json
import os
import platform
import re
import subprocess
import sys
import tarfile
from pathlib import Path

_BUSYBOX = "/bin/busybox"
_FOR_WHEELS = ("libstdc++.so.6", "librt.so.1", "libdl.so.2", "libpthread.so.0")
_UNNEEDED = {"site-packages", "test", "idlelib", "ensurepip", "tkinter", "lib2to3"}


def write_image(archive, name, fill=lambda layer: None, env=(), **config):
    """An image of BusyBox, and of whatever `fill` adds to its one layer."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w", dereference=True) as layer:
        _add(layer, "tmp", type=tarfile.DIRTYPE, mode=0o1777)
        _add(layer, "etc/passwd", b"root:x:0:0::/:/bin/sh\n")
        _add(layer, "usr/bin/env", type=tarfile.SYMTYPE, linkname="/bin/busybox")
        layer.add(_BUSYBOX, "bin/busybox")
        for applet in set(_output(_BUSYBOX, "--list").split()) - {"busybox"}:
            _add(layer, f"bin/{applet}", type=tarfile.SYMTYPE, linkname="busybox")
        fill(layer)
    description = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/usr/local/bin:/bin", *env], **config},
        "rootfs": {
            "type": "layers",
            "diff_ids": [f"sha256:{hashlib.sha256(content.getbuffer()).hexdigest()}"],
        },
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    with tarfile.open(archive, "w") as image:
        _add(image, "layer.tar", content.getvalue())
        _add(image, "config.json", json.dumps(description).encode())
        _add(image, "manifest.json", json.dumps(manifest).encode())
    return archive


def write_python_image(prefix, archive, name, packages=None, env=()):
    """It has the standard library, and no package but those in the folder."""
    prefix = Path(prefix).resolve()
    python = prefix / "bin" / "python3"
    (library,) = (path for path in prefix.glob("lib/python3.*") if not path.is_symlink())
    folders = [library, *([Path(packages)] if packages else [])]
    skipped = f"/({'|'.join(_UNNEEDED)})/"
    compiling = ["-m", "compileall", "-qf", "--invalidation-mode=unchecked-hash", "-x", skipped]
    subprocess.run([python, *compiling, *folders], check=True)
    (c_library,) = re.findall(r"(/\S+/libc.so.6)", _output("ldd", "/bin/sh"))
    for_wheels = [f"{os.path.dirname(c_library)}/{name}" for name in _FOR_WHEELS]

    def fill(layer):
        def place(path):
            path = Path(path)
            inside = Path("usr/local", path.relative_to(prefix)) if prefix in path.parents else path
            return str(inside).lstrip("/")

        def wanted(entry):
            return None if Path(entry.name).name in _UNNEEDED else entry

        linked = _output("ldd", python, *library.glob("lib-dynload/*.so"), *for_wheels)
        for path in {*for_wheels, *map(os.path.normpath, re.findall(r"(/\S+) \(0x", linked))}:
            layer.add(path, place(path))
        layer.add(python, place(python))
        layer.add(library, place(library), filter=wanted)
        if packages:
            layer.add(packages, place(library / "site-packages"))

    return write_image(archive, name, fill, env)


def _add(archive, name, data=b"", **fields):
    entry = tarfile.TarInfo(name)
    entry.size = len(data)
    for field, value in fields.items():
        setattr(entry, field, value)
    archive.addfile(entry, io.BytesIO(data))


def _output(*command):
    return subprocess.check_output(command, text=True)


if __name__ == "__main__":
    write_python_image(*sys.argv[1:])
