"""A framework that is missing or too old. The system suites have the real ones."""

import os
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest

from watchbill.integrations import _versions

ROOT = Path(__file__).parents[2]
USES = {
    "distributed": ["-c", "import watchbill.integrations.dask"],
    "jobmon-core": ["-c", "import jobmon.plugins.watchbill as p; p.get_cluster_queue_class()"],
    "pymars": ["-c", "import watchbill.integrations.mars"],
    "ray": ["-c", "import watchbill.integrations.ray"],
    "xorbits": ["-c", "import watchbill.integrations.xorbits"],
}


def errors_of(args, folder, package, version):
    if version:
        (info := folder / f"{package.replace('-', '_')}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {package}\nVersion: {version}\n")
    env = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run([sys.executable, *args], env=env, capture_output=True, text=True)
    assert done.returncode == 1
    return done.stderr


@pytest.mark.parametrize("version", ["", "0.1.0"])
@pytest.mark.parametrize("package", USES)
def test_an_import_says_what_to_install(tmp_path, package, version):
    errors = errors_of(USES[package], tmp_path, package, version)
    assert f"{version or 'not'} {'is ' if version else ''}installed" in errors
    assert f"pip install '{package}>=" in errors and "ModuleNotFoundError" not in errors


def test_rays_head_says_it_in_one_line(tmp_path):
    errors = errors_of(["-m", "watchbill.integrations.ray", __file__], tmp_path, "ray", "2.9.3")
    assert errors.startswith("Error: watchbill needs ray 2.52 or newer for this, and 2.9.3 is")
    assert errors.count("\n") == 1


@pytest.mark.parametrize(("extra", "needed"), [("dask", _versions.DASK), ("ray", _versions.RAY)])
def test_the_extra_the_manual_and_the_suite_have_the_same_oldest_version(extra, needed):
    assert f"{needed.package}>={needed.oldest}; extra == '{extra}'" in requires("watchbill")
    assert f"{needed.oldest} or newer" in (ROOT / f"docs/{extra}.md").read_text()
    pins = (ROOT / f"tests/systems/{extra}/oldest.txt").read_text().split()
    assert f"{needed.package}=={needed.oldest}.0" in pins
