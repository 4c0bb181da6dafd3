import pytest

from tests.systems.packaging.installs import CHECKOUT, UV, run


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """The sdist is built from the checkout, and the wheel from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(UV, "build", "--out-dir", folder, CHECKOUT)
    return folder


@pytest.fixture(scope="session")
def wheel(built):
    [wheel] = built.glob("*.whl")
    return wheel
