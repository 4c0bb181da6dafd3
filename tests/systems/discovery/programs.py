import contextlib
import subprocess

import psutil

from tests.store.manual import ROOT

BUILT = ROOT / ".envs" / "discovery" / "bin"
ETCD3_PYTHON = ROOT / ".envs" / "discovery" / "etcd3" / "bin" / "python"
OLDEST_GRPC_PYTHON = ROOT / ".envs" / "discovery" / "oldest-grpc" / "bin" / "python"


class Program:
    def __init__(self, output, args, **options):
        self._output = output
        with output.open("wb") as file:
            self.process = psutil.Popen(args, stdin=subprocess.DEVNULL, stdout=file, **options)

    def lines(self):
        """The whole lines that it has printed."""
        return self._output.read_text().split("\n")[:-1]

    def kill(self):
        if self.process.poll() is None:
            for process in [*self.process.children(recursive=True), self.process]:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            self.process.wait()
