"""Runs jobs on machines that have joined with `watchbill join`."""

from watchbill_server.drivers.pool.driver import PoolDriver

__all__ = ["PoolDriver"]
