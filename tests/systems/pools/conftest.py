import contextlib
import itertools

import pytest

from tests.systems.pools.agents import Agent


@pytest.fixture
def join(tmp_path, own_service):
    """Joins hosts for one test alone. Takes the arguments of Agent, without its folder."""
    numbers = itertools.count()
    with contextlib.ExitStack() as stack:
        yield lambda service, *args, **options: stack.enter_context(
            Agent(service, tmp_path / f"host{next(numbers)}", *args, **options)
        )
