"""A trap is a file. The first replica to reach its step takes it, and does what it says."""

import contextlib

WRITES = ("member", "request", "job", "claim", "report", "restart", "release")
"""The steps that are a write to etcd."""
STEPS = (*WRITES, "spawn", "submit", "assign")


class Traps:
    def __init__(self, folder):
        self._folder = folder / "traps"
        self._folder.mkdir(exist_ok=True)

    def set(self, step, action):
        for taken in self._folder.glob(f"{step}@*"):
            taken.unlink()
        draft = self._folder / f"{step}.draft"
        draft.write_text(action)
        draft.rename(self._folder / step)

    def remove(self, step):
        (self._folder / step).unlink(missing_ok=True)

    def caught(self, step):
        """The replica that has taken the trap, if any."""
        return next((path.name.partition("@")[2] for path in self._folder.glob(f"{step}@*")), None)

    def take(self, step, replica):
        with contextlib.suppress(FileNotFoundError):
            return (self._folder / step).rename(self._folder / f"{step}@{replica}").read_text()
        return None
