"""Runs jobs on PBS and on Torque, which have the same commands and mostly the same output."""

from watchbill_server.drivers.pbs.driver import PbsDriver, TorqueDriver

__all__ = ["PbsDriver", "TorqueDriver"]
