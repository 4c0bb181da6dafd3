"""A simulated cluster, for tests and planning."""

from watchbill_server.drivers.dummy.driver import DummyDriver

__all__ = ["DummyDriver"]
