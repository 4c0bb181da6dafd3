"""Scripts that stand before a scheduler's commands on PATH, to count calls and inject faults."""

import shutil

_WRAPPER = """#!/bin/bash
real={real}
echo "$*" >>{folder}/{name}.calls
[ ! -e {folder}/{name}.fault ] || . {folder}/{name}.fault
exec $real "$@"
"""


class Wrappers:
    def __init__(self, folder, *names):
        self.folder = folder
        for name in names:
            script = _WRAPPER.format(real=shutil.which(name), folder=folder, name=name)
            (folder / name).write_text(script)
            (folder / name).chmod(0o755)
        self._names = names
        self.reset()

    def inject(self, name, lines):
        """The shell lines run before the command, which they can call as $real."""
        (self.folder / "next").write_text(lines)
        (self.folder / "next").replace(self.folder / f"{name}.fault")

    def heal(self):
        for name in self._names:
            (self.folder / f"{name}.fault").unlink(missing_ok=True)

    def calls(self, name):
        return (self.folder / f"{name}.calls").read_text().splitlines()

    def reset(self):
        self.heal()
        for name in self._names:
            (self.folder / f"{name}.calls").write_text("")
