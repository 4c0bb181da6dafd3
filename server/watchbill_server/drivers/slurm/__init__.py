"""Runs jobs on Slurm."""

from watchbill_server.drivers.slurm.driver import SlurmDriver

__all__ = ["SlurmDriver"]
