"""Runs jobs on Grid Engine."""

from watchbill_server.drivers.gridengine.driver import GridEngineDriver

__all__ = ["GridEngineDriver"]
