"""A command whose descendants do all they can to get away."""

import psutil

from tests.support import eventually

_SCRIPT = """
sleep 600 & echo $! >> "$0"
(setsid env -i sleep 600 & echo $! >> "$0")
sh -c 'echo $$ >> "$0"; kill -STOP $$; exec sleep 600' "$0" &
echo $$ >> "$0"
wait
"""


class Tree:
    def __init__(self, folder, *, ignores_term=False):
        self._pids = folder / "pids"
        self._pids.touch()
        script = f"trap '' TERM; {_SCRIPT}" if ignores_term else _SCRIPT
        self.command = ["sh", "-c", script, str(self._pids)]

    def wait_until_grown(self):
        eventually(lambda: self._pids.read_text().count("\n") == 4)
        self._processes = [psutil.Process(int(pid)) for pid in self._pids.read_text().split()]
        assert len(self.survivors()) == 4

    def survivors(self):
        return [process for process in self._processes if is_alive(process)]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
