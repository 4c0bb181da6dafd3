"""Packs this installation's runner, so that an image needs no watchbill of its own."""

import functools
import io
import zipfile
from pathlib import Path

import watchbill
from watchbill_server.drivers.kubernetes import bootstrap

_PARTS = ("__init__.py", "_shared/*.py", "runner/**/*.py")


@functools.cache
def runner_archive() -> bytes:
    """Builds a zip file of the runner that Python can run."""
    package, content = Path(watchbill.__file__).parent, io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        archive.write(bootstrap.__file__, "__main__.py")
        for path in (path for part in _PARTS for path in sorted(package.glob(part))):
            archive.write(path, path.relative_to(package.parent))
    return content.getvalue()
