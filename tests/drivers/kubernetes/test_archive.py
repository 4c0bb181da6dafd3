import subprocess
import sys

from watchbill_server.drivers.kubernetes.archive import runner_archive

_IMPORT_ALL = """
import importlib, pkgutil, sys
sys.path.insert(0, sys.argv[1])
import watchbill.runner as runner
assert runner.__file__.startswith(sys.argv[1])
for module in pkgutil.walk_packages(runner.__path__, "watchbill.runner."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
"""


def test_the_archive_has_every_module_that_the_runner_imports(tmp_path):
    (archive := tmp_path / "runner.zip").write_bytes(runner_archive())
    subprocess.run([sys.executable, "-c", _IMPORT_ALL, archive], check=True)
