"""A real service for tests, and the tests that every driver must pass.

Use `with Service() as service`, or the fixture `watchbill_service`. Importing needs no pytest,
unless it is of DriverContract.
"""

from typing import TYPE_CHECKING, Any

from watchbill_server.testing.service import Service

if TYPE_CHECKING:
    from watchbill_server.testing.contract import DriverContract as DriverContract

# Without DriverContract, so that `import *` needs no pytest either.
__all__ = ["Service"]


def __getattr__(name: str) -> Any:
    if name != "DriverContract":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pytest

    pytest.register_assert_rewrite(f"{__name__}.contract")
    from watchbill_server.testing.contract import DriverContract

    globals()[name] = DriverContract
    return DriverContract
