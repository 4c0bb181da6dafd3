"""The file in the state folder that describes a personal service. It is quick to import.

The file's name is the service's phase. Any host that shares the folder stops the service by
renaming it, which needs no signal, no network and no room on the disk.
"""

import contextlib
import dataclasses
import json
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from watchbill.runner.process import processes

Phase = Literal["starting", "serving", "stopped"]
_PHASES: tuple[Phase, ...] = ("starting", "serving", "stopped")


@dataclass(frozen=True)
class Record:
    host: str
    pid: int
    process_start: int
    """Tells its process from a later one with the same id."""
    config: str
    digest: str
    """Of the config and the addresses that it was started with."""
    drivers: list[str]
    address: str = ""
    left_running: dict[str, int] | None = None
    """The live nodes of each app, once it has stopped."""

    def __str__(self) -> str:
        return f"on {self.host} (process {self.pid})"

    def runs_here(self) -> bool:
        process = processes.find(self.pid) if self.host == socket.gethostname() else None
        return bool(process and process.started == self.process_start and not process.is_dead)


class RecordFile:
    def __init__(self, state_dir: Path) -> None:
        self.folder = state_dir / "personal"
        self.idle_mark = self.folder / "ends-when-idle"
        """Exists while the service may end by itself. Its time is that of the last `start`."""

    def path(self, phase: Phase) -> Path:
        return self.folder / f"{phase}.json"

    def read(self) -> tuple[Phase, Record] | tuple[None, None]:
        known = {field.name for field in dataclasses.fields(Record)}
        for phase in _PHASES:
            with contextlib.suppress(FileNotFoundError, ValueError, TypeError, AttributeError):
                fields = json.loads(self.path(phase).read_bytes()).items()
                return phase, Record(**{name: value for name, value in fields if name in known})
        return None, None

    def move(self, old: Phase, new: Phase) -> bool:
        """Changes the phase. Returns False if it was not `old`."""
        try:
            self.path(old).rename(self.path(new))
        except FileNotFoundError:
            return False
        return True

    def ask_to_stop(self) -> None:
        self.move("starting", "stopped")
        self.move("serving", "stopped")

    def note_use(self, *, may_end: bool) -> None:
        """Restarts the service's idle time, or has it stay for good."""
        with contextlib.suppress(FileNotFoundError):
            (os.utime if may_end else os.unlink)(self.idle_mark)
