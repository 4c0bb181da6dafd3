"""Writes, reads and removes jobs' files, named TAG.KIND. Calls block, as a network disk may."""

import contextlib
import functools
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
            opener = functools.partial(os.open, mode=0o700 if kind == "sh" else 0o600)
            with open(path, "wb", opener=opener) as file:
                file.write(os.fsencode(text))

    def tail(self, tag: str, kind: str, size: int = _TAIL_BYTES) -> str | None:
        """Reads the end of a job's file. None if the job did not write it."""
        try:
            with (self._folder / f"{tag}.{kind}").open("rb") as file:
                file.seek(max(file.seek(0, os.SEEK_END) - size, 0))
                return file.read(size).decode(errors="replace")
        except OSError:
            return None

    def sweep(self, live: Collection[str], ended: Collection[str] = (), timeout: float = 0) -> None:
        """Removes the files of jobs that are not `live`, once they are `ended` or `timeout` old.

        Until then the job may still be being submitted, by another replica too.
        """
        cutoff = time.time() - timeout
        with contextlib.suppress(OSError):
            for name in os.listdir(self._folder):
                tag, path = name.partition(".")[0], self._folder / name
                if tag.startswith(self._prefix) and tag not in live:
                    with contextlib.suppress(OSError):
                        if tag in ended or not timeout or path.stat().st_mtime < cutoff:
                            path.unlink()

    def remove(self, tag: str, kinds: Collection[str]) -> None:
        for kind in kinds:
            with contextlib.suppress(OSError):
                (self._folder / f"{tag}.{kind}").unlink()
