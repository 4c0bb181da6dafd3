import pytest

from tests.systems.docker.engine import STAND_INS, Engine, examples


@pytest.fixture(scope="session")
def engine():
    """It has the image `watchbill`, built as the manual says."""
    engine = Engine().start()
    (build,) = examples("The image")
    engine.run(" ".join([build.strip(), *(f"--build-arg {name}" for name in STAND_INS)]))
    return engine
