"""The files that the service and its jobs share. These calls block, as a network disk may."""

import contextlib
import os
import time
from collections.abc import Collection, Mapping
from pathlib import Path

_TAIL_BYTES = 2**12


class JobFiles:
    def __init__(self, folder: Path, tag_prefix: str) -> None:
        self._folder, self._prefix = folder, tag_prefix

    def write(self, tag: str, texts: Mapping[str, str]) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for kind, text in texts.items():
            path = self._folder / f"{tag}.{kind}"
            with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(os.fsencode(text))

    def tail(self, tag: str, kind: str) -> str | None:
        """None if the job did not write that file."""
        try:
            with (self._folder / f"{tag}.{kind}").open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
                return file.read(_TAIL_BYTES).decode(errors="replace")
        except OSError:
            return None

    def sweep(self, *, live: Collection[str], ended: Collection[str], patience: float) -> None:
        """A job that is in neither may be on its way, from another replica too."""
        with contextlib.suppress(OSError):
            for name in os.listdir(self._folder):
                tag, path = name.partition(".")[0], self._folder / name
                if tag.startswith(self._prefix) and tag not in live:
                    with contextlib.suppress(OSError):
                        if tag in ended or time.time() - path.stat().st_mtime > patience:
                            path.unlink()

    def remove(self, tag: str, kinds: Collection[str]) -> None:
        for kind in kinds:
            with contextlib.suppress(OSError):
                (self._folder / f"{tag}.{kind}").unlink()
