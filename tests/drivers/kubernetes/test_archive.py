import io
import re
import zipfile

from watchbill_server.drivers.kubernetes.archive import runner_archive


def test_the_archive_has_every_private_module_that_the_runner_imports():
    with zipfile.ZipFile(io.BytesIO(runner_archive())) as archive:
        # The package's own imports are lazy, and the runner uses none of them.
        names = set(archive.namelist()) - {"watchbill/__init__.py"}
        source = b"\n".join(map(archive.read, names)).decode()
    imported = re.findall(r"from watchbill(?:\.| import )(_\w+)", source)
    assert imported
    assert {f"watchbill/{module}.py" for module in imported} <= names
