"""Runs jobs as processes on the replica's own host."""

from watchbill_server.drivers.local.driver import LocalDriver

__all__ = ["LocalDriver"]
