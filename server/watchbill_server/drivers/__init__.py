"""What a driver is. Drivers are found by entry point, and know nothing of etcd or gRPC."""

from watchbill_server.drivers.interface import (
    Capabilities,
    Driver,
    DriverError,
    Handle,
    Job,
    JobState,
    Observation,
    RefusedError,
    Site,
)

__all__ = [
    "Capabilities",
    "Driver",
    "DriverError",
    "Handle",
    "Job",
    "JobState",
    "Observation",
    "RefusedError",
    "Site",
]
