import pytest

from tests.systems.ray.head import Head


@pytest.fixture
def new_head(site):
    with Head(site) as head:
        yield head
