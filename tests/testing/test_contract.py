import subprocess
import sys

import psutil
import pytest

from watchbill_server.testing import DriverContract


class TestLocal(DriverContract):
    @pytest.fixture(scope="class")
    @classmethod
    def config(cls):
        return '[clusters.here]\ndriver = "local"'

    @pytest.fixture
    def scheduler_jobs(self):
        return lambda: [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]


class TestDummy(DriverContract):
    @pytest.fixture(scope="class")
    @classmethod
    def config(cls):
        return '[clusters.sim]\ndriver = "dummy"'

    @pytest.fixture
    def scheduler_jobs(self):
        return list


def test_the_rest_of_the_package_needs_no_pytest():
    source = "import sys; sys.modules['pytest'] = None; from watchbill_server.testing import *"
    subprocess.run([sys.executable, "-c", source], check=True)
