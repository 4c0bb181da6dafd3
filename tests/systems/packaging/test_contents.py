import email
import re
import tarfile
import zipfile

from tests.systems.packaging.installs import CHECKOUT, source_files

JUNK = re.compile(
    r"(^|/)(__pycache__|\.venv|\.envs|\.\w+_cache|node_modules)/|\.(pyc|log|orig|so)$"
)


def test_the_wheel_holds_both_packages_whole_and_jobmons_plug_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        about = {name.partition("/")[2]: archive.read(name) for name in names if "-info/" in name}
    code = {name for name in names if "-info/" not in name}
    assert code == {"jobmon/plugins/watchbill.py"} | {
        name.partition("/")[2]
        for name in source_files()
        if name.startswith(("client/watchbill/", "server/watchbill_server/"))
    }
    assert {"watchbill/py.typed", "watchbill_server/py.typed", "watchbill/v1/app_pb2.pyi"} <= code
    assert list(filter(JUNK.search, names)) == []

    assert wheel.name.endswith("-py3-none-any.whl")
    assert about["licenses/LICENSE"] == (CHECKOUT / "LICENSE").read_bytes()
    metadata = email.message_from_bytes(about["METADATA"])
    assert metadata["License-Expression"] == "Apache-2.0"
    assert metadata.get_payload().startswith("# watchbill")


def test_the_sdist_holds_the_sources_and_no_junk(built):
    [sdist] = built.glob("*.tar.gz")
    with tarfile.open(sdist) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert names - source_files() == {"PKG-INFO"}
    assert {
        "LICENSE",
        "README.md",
        "docs/security.md",
        "protos/watchbill/v1/cluster.proto",
    } <= names
    assert list(filter(JUNK.search, names)) == []
    assert sdist.stat().st_size < 2 * 2**20
