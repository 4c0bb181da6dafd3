"""Writes a runner's last report to the shared folder, for a service that it cannot reach."""

import contextlib
import os

from watchbill.runner.v1 import runner_pb2 as pb


def write(prefix: str, final: pb.FinalReport) -> bool:
    """Writes the file whole or not at all, for this account alone. Returns whether it did."""
    if not prefix:
        return False
    path = f"{prefix}{final.hello.runner_id}.{final.hello.report.phase}"
    partial = f"{path}.new"
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(final.SerializeToString())
        os.replace(partial, path)
    except OSError:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        return False
    return True
