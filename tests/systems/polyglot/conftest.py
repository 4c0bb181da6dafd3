import pytest

from tests.systems.polyglot.idling import Idling
from tests.systems.polyglot.programs import LANGUAGES, Builds, Examples

# A test may be the one that waits for a first build, with all its downloads.
TIMEOUT = 1200


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: "idling" in item.fixturenames)
    for item in items:
        item.add_marker(pytest.mark.timeout(TIMEOUT))


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    return Builds(tmp_path_factory.mktemp("builds"))


@pytest.fixture
def examples(builds):
    for language in LANGUAGES:
        builds.folder(language)
    with Examples(builds) as examples:
        yield examples


@pytest.fixture(scope="session")
def idling(builds, tmp_path_factory):
    with Idling() as idling:
        idling.start(tmp_path_factory.mktemp("idling"), builds)
        yield idling


@pytest.fixture(scope="session", autouse=True)
def idle_from_the_start(request):
    """The watches idle while the other tests run, and their own test comes last."""
    if "idling" in request.session.items[-1].fixturenames:
        request.getfixturevalue("idling")
